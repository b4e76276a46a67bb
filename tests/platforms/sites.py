"""For each target, what a team would have: a profile, a bucket, and a platform that runs what is compiled for it."""

import json
import os
from pathlib import Path

import yaml
from helpers import in_process, write
from stand_ins.argo import Argo
from stand_ins.azureml import AzureML
from stand_ins.kubeflow import Kubeflow
from stand_ins.kubernetes import ACCOUNT
from stand_ins.sagemaker import ECR, REGION, SageMaker

from headrace.containers import image_name

SECRET = {"token": "open sesame"}


class Site:
    """`bucket` has a `uri`, and can `put` objects."""

    def __init__(self, target, fixture, cleanup):
        self.target, self.fixture, self.cleanup, self.shared = target, fixture, cleanup, fixture("shared")
        self.bucket = fixture("azure_account").new_container() if target == "azureml" else fixture("s3")
        if target == "azureml":
            self.profile = {"storage_account": fixture("azure_account").name}
            return
        self.profile = {"storage_root": f"{self.bucket.uri}/runs"}
        self.endpoints = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.bucket.port}"}
        if target == "sagemaker":
            images = image_name("base").rpartition("-base")[0].replace("localhost/", ECR)
            self.profile |= {"role": "arn:aws:iam::123456789012:role/r", "region": REGION, "images": images}
            return
        self.cluster = fixture("cluster")
        self.namespace = self.cluster.new_namespace()
        keys = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        self.cluster.put_secret(self.namespace, "storage", keys)
        self.cluster.put_secret(self.namespace, "service", SECRET)
        self.profile |= {"namespace": self.namespace, "service_account": ACCOUNT, "env": self.endpoints}
        self.profile |= {"secrets": dict.fromkeys(keys, "storage")}
        self.profile |= {"timezone": "Europe/Berlin"} if target == "kfp" else {}

    def keep_secret_in_aws(self):
        import boto3

        self.fixture("moto")
        boto3.client("secretsmanager").create_secret(Name="service", SecretString=json.dumps(SECRET))
        self.endpoints["AWS_ENDPOINT_URL_SECRETS_MANAGER"] = os.environ["AWS_ENDPOINT_URL"]

    def write_profile(self, **settings):
        return write("site.yaml", yaml.safe_dump({"target": self.target} | self.profile | settings))

    def compile(self, pipeline, *arguments, **settings):
        code, _ = in_process("compile", pipeline, "--profile", self.write_profile(**settings), "-o", "out", *arguments)
        assert code == 0
        return self.platform(Path("out"))

    def platform(self, folder):
        if self.target == "azureml":
            found = AzureML(folder, self.shared, self.fixture("azure_account"), self.fixture("tool")("rclone"))
        elif self.target == "sagemaker":
            found = SageMaker(folder, self.shared, self.endpoints)
        else:
            kind = Argo if self.target == "argo" else Kubeflow
            found = kind(folder, self.shared, self.cluster, self.namespace, [self.bucket.port])
        return self.cleanup.enter_context(found)
