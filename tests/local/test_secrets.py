"""A declared secret is in nothing that a run prints, stores or sends."""

import json
import os
from pathlib import Path

import pytest
import yaml
from compiled_steps import image_and_bucket, run_step
from compiling import compiled
from helpers import cli, write

SECRETS = {
    "PLAIN": "zebra crossing/é'\"\\&okapi",
    "ADDRESS": "postgresql://app:narwhal%40sea@127.0.0.1:9/shop",
    "HOOK": "https://127.0.0.1:9/services/T0/quokka",
    "PEM": "-----BEGIN-----\nwombatwombat\naxolotlaxolotl\n-----END-----\n",
    "ACCOUNT": '{"type": "robot", "private_key": "pangolin-1\\npangolin-2"}',
    "PIN": "yak",
}
# One word of each secret, which no quoting changes.
WORDS = ["zebra", "okapi", "narwhal", "quokka", "wombat", "axolotl", "pangolin", "yak"]
STEPS = """
import ctypes, json, os, sys, time
from urllib.parse import quote, quote_plus, unquote, urlsplit
from headrace import component, note, summarize, warn

def spellings():
    secrets = [os.environ[name] for name in ("PLAIN", "ADDRESS", "HOOK", "PEM", "ACCOUNT", "PIN")]
    password = urlsplit(os.environ["ADDRESS"]).password
    parts = [password, unquote(password), urlsplit(os.environ["HOOK"]).path, json.loads(secrets[4])["private_key"]]
    for text in secrets + parts:
        yield from (text, repr(text), repr(text.encode()), json.dumps(text), json.dumps(json.dumps(text)))
        yield from (quote(text), quote(text, safe=""), quote_plus(text))

def print_all():
    for text in spellings():
        print("out", text, flush=True)
        print("err", text, file=sys.stderr, flush=True)
    os.write(1, b"split zebra cros")
    time.sleep(0.05)
    os.write(1, os.environ["PLAIN"][10:].encode() + b" end\\n")

@component
def chatty(how: str = "") -> dict:
    if "silently" not in how:
        print_all()
    text = " ".join(spellings())
    note(text), warn(text), summarize(text)
    if how == "raise":
        raise ValueError("x" * 470 + text)
    if how == "exit":
        sys.exit(text)
    if how == "crash":
        ctypes.string_at(0)
    return {"token": os.environ["PLAIN"]} if "return" in how else {}

@component
def length(given: dict) -> int:
    return len(given["token"])

if __name__ == "__main__":
    print_all()
    sys.exit("cannot sign in with " + os.environ["PLAIN"])
"""


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    write("steps.py", STEPS)
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)


def leaked(*texts, folders=()):
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    everything = " ".join([*texts, *(path.read_bytes().decode("latin-1") for path in files)])
    return [word for word in WORDS if word in everything]


def test_a_local_run_masks_every_spelling_and_still_hands_the_true_value_on():
    declared = {"secrets": dict.fromkeys(SECRETS, "vault")}
    steps = {how: {"use": "steps.py:chatty", "with": {"how": how}} | declared for how in ("raise", "crash", "return")}
    steps["command"] = {"command": ["python", "steps.py"], "retries": 1} | declared
    steps["undeclared"] = {"command": ["sh", "-c", 'echo "$PLAIN"']}
    steps["length"] = {"use": "steps.py:length", "with": {"given": "$return.result"}}
    report = {"command": ["sh", "-c", 'echo "$0" > home/told', "$inputs.error"], "inputs": {"error": "str"}}
    write("p.yaml", json.dumps({"steps": steps, "on_exit": report | {"with": {"error": "$run.error"}}}))
    for _ in range(2):  # the second run must not be served the masked value
        done = cli("run", "p.yaml", "--json", code=1)
        assert leaked(done.stdout, done.stderr, folders=["home"]) == []
        ended = json.loads(done.stdout)["steps"]
        assert ended["length"]["outputs"] == {"result": len(SECRETS["PLAIN"])}
    assert ended["return"]["outputs"] == {"result": {"token": "***"}}
    assert ended["command"]["error"] == "its command exited with code 1: cannot sign in with ***"
    assert "ValueError: xxx" in Path("home/told").read_text()
    log = Path(ended["crash"]["log"]).read_text()
    assert "split *** end" in log and "Segmentation fault" in log


def test_a_file_that_prints_a_secret_and_fails_with_it_as_it_loads_is_masked():
    write("broken.py", "import os\nprint(os.environ['ADDRESS'])\nraise OSError(os.environ['ADDRESS'])")
    write("p.yaml", "steps: {query: {use: broken.py:query, secrets: {ADDRESS: vault}}}")
    done = cli("run", "p.yaml", "--json", code=2)
    assert leaked(done.stdout, done.stderr) == [] and "OSError: ***" in done.stderr


@pytest.mark.parametrize(("how", "code"), [("raise", 1), ("exit", 1), ("return", 0)])
def test_a_step_on_a_platform_masks_its_log_and_its_message(how, code):
    step = {"use": "steps.py:chatty", "secrets": dict.fromkeys(SECRETS, "vault")}
    files = compiled("argo", write("p.yaml", json.dumps({"steps": {"chatty": step}})))
    container = yaml.safe_load(files["pipeline.yaml"])["spec"]["templates"][-1]["container"]
    plan = container["args"][1]
    flags = ["--headrace.plan", plan, "--how", how, "--result", "result"]
    done = cli("step", "steps.py:chatty", *flags, code=code, env=os.environ | {"HEADRACE_OPT_ML": "ml"})
    assert leaked(done.stdout, done.stderr, folders=["ml"]) == []
    assert "split *** end" in done.stdout
    assert "zebra" in Path("result").read_text() if how == "return" else "Traceback" in done.stderr


def test_neither_a_step_s_record_nor_the_cache_in_a_bucket_holds_a_secret(monkeypatch):
    with image_and_bucket(monkeypatch):
        for how in ("silently", "return silently"):
            done = run_step("steps.py:chatty", {"how": how}, hidden=list(SECRETS), cache="s3://b/cache")
            assert done.outputs is not None and leaked(folders=["bucket"]) == []
        assert done.records()[0].values == {"result": {"token": "***"}}
