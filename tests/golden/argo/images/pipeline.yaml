apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  annotations:
    workflows.argoproj.io/description: Folders of images in; a classifier of image files out.
  labels:
    app.kubernetes.io/managed-by: headrace
  name: images
  namespace: argo
spec:
  arguments:
    parameters:
    - description: A folder for each class, directly or under train/, validation/ and test/.
      name: data
    - description: Pixels a side. By default up to 64, or 224 with a backbone.
      name: size
      value: 'null'
    - description: A keras-hub preset or folder, such as hf://timm/resnet18.a1_in1k.
      name: backbone
      value: 'null'
    - description: The share of files that may be skipped.
      name: max_unusable
      value: '0.1'
    - description: The test part's share of the whole.
      name: test_size
      value: '0.2'
    - description: The validation part's share of the whole.
      name: val_size
      value: '0.1'
    - name: seed
      value: '0'
    - description: The most epochs. By default, chosen from the data.
      name: epochs
      value: 'null'
    - description: Over all devices. By default, chosen from the data.
      name: batch_size
      value: 'null'
    - description: Epochs without gain before stopping; 0 never stops early.
      name: patience
      value: 'null'
    - description: auto, a count, or such as GPU:0,GPU:2.
      name: devices
      value: auto
    - enum:
      - auto
      - float32
      - bfloat16
      - float16
      name: precision
      value: auto
    - description: Your own network, as FILE.py:FUNCTION.
      name: model
      value: 'null'
    - description: More arguments for that function.
      name: model_args
      value: '{}'
    - description: Your own per-example loss, as FILE.py:FUNCTION.
      name: loss
      value: 'null'
    - description: adamw, adam, sgd, rmsprop, adagrad or lion.
      name: optimizer
      value: adamw
    - description: By default, chosen from the data.
      name: learning_rate
      value: 'null'
    - description: How training images are varied.
      enum:
      - auto
      - none
      - crop
      - flip
      name: augment
      value: auto
    - description: none, balanced, or weights by class as JSON.
      name: class_weights
      value: none
    - description: Any of file, folder, width and height.
      name: slices
      value: '[]'
  entrypoint: main
  serviceAccountName: argo-workflow
  templates:
  - dag:
      tasks:
      - arguments:
          parameters:
          - name: data
            value: '{{workflow.parameters.data}}'
          - name: size
            value: '{{workflow.parameters.size}}'
          - name: backbone
            value: '{{workflow.parameters.backbone}}'
          - name: max_unusable
            value: '{{workflow.parameters.max_unusable}}'
          - name: test_size
            value: '{{workflow.parameters.test_size}}'
          - name: val_size
            value: '{{workflow.parameters.val_size}}'
          - name: seed
            value: '{{workflow.parameters.seed}}'
        name: preprocess
        template: preprocess
      - arguments:
          artifacts:
          - from: '{{tasks.preprocess.outputs.artifacts.dataset}}'
            name: dataset
          parameters:
          - name: seed
            value: '{{workflow.parameters.seed}}'
          - name: epochs
            value: '{{workflow.parameters.epochs}}'
          - name: batch_size
            value: '{{workflow.parameters.batch_size}}'
          - name: patience
            value: '{{workflow.parameters.patience}}'
          - name: params_devices
            value: '{{workflow.parameters.devices}}'
          - name: precision
            value: '{{workflow.parameters.precision}}'
          - name: model_fn
            value: '{{workflow.parameters.model}}'
          - name: model_args
            value: '{{workflow.parameters.model_args}}'
          - name: loss
            value: '{{workflow.parameters.loss}}'
          - name: optimizer
            value: '{{workflow.parameters.optimizer}}'
          - name: learning_rate
            value: '{{workflow.parameters.learning_rate}}'
          - name: backbone
            value: '{{workflow.parameters.backbone}}'
          - name: augment
            value: '{{workflow.parameters.augment}}'
          - name: params_class_weights
            value: '{{workflow.parameters.class_weights}}'
          - name: run_id
            value: '{{workflow.uid}}'
        depends: preprocess.Succeeded
        name: train
        template: train
      - arguments:
          artifacts:
          - from: '{{tasks.preprocess.outputs.artifacts.dataset}}'
            name: dataset
          - from: '{{tasks.train.outputs.artifacts.model}}'
            name: model
          parameters:
          - name: slices
            value: '{{workflow.parameters.slices}}'
        depends: preprocess.Succeeded && train.Succeeded
        name: evaluate
        template: evaluate
    name: main
    outputs:
      artifacts:
      - from: '{{tasks.preprocess.outputs.artifacts.dataset}}'
        name: dataset
      - from: '{{tasks.train.outputs.artifacts.model}}'
        name: model
      - from: '{{tasks.evaluate.outputs.artifacts.evaluation}}'
        name: evaluation
      - from: '{{tasks.evaluate.outputs.artifacts.report}}'
        name: report
      parameters:
      - name: shapes
        valueFrom:
          parameter: '{{tasks.preprocess.outputs.parameters.shapes}}'
      - name: classes
        valueFrom:
          parameter: '{{tasks.preprocess.outputs.parameters.classes}}'
      - name: metrics
        valueFrom:
          parameter: '{{tasks.evaluate.outputs.parameters.metrics}}'
  - container:
      args:
      - --headrace.plan
      - '{"target":"argo"}'
      - --data
      - '{{inputs.parameters.data}}'
      - --size
      - '{{inputs.parameters.size}}'
      - --backbone
      - '{{inputs.parameters.backbone}}'
      - --max_unusable
      - '{{inputs.parameters.max_unusable}}'
      - --test_size
      - '{{inputs.parameters.test_size}}'
      - --val_size
      - '{{inputs.parameters.val_size}}'
      - --seed
      - '{{inputs.parameters.seed}}'
      - --dataset
      - /tmp/headrace/outputs/dataset
      - --shapes
      - /tmp/headrace/outputs/shapes
      - --classes
      - /tmp/headrace/outputs/classes
      command:
      - headrace
      - step
      - preprocess_images
      image: registry.example.com/ml/headrace-base:0.1.0
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop:
          - ALL
      terminationMessagePath: /opt/ml/output/message
      terminationMessagePolicy: FallbackToLogsOnError
    inputs:
      parameters:
      - name: data
      - name: size
      - name: backbone
      - name: max_unusable
      - name: test_size
      - name: val_size
      - name: seed
    name: preprocess
    outputs:
      artifacts:
      - archive:
          none: {}
        name: dataset
        path: /tmp/headrace/outputs/dataset
      parameters:
      - name: shapes
        valueFrom:
          path: /tmp/headrace/outputs/shapes
      - name: classes
        valueFrom:
          path: /tmp/headrace/outputs/classes
    podSpecPatch: '{"initContainers": [{"name": "init", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "containers": [{"name": "wait", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}]}'
    retryStrategy:
      backoff:
        duration: '10s'
      expression: '(lastRetry.message matches ''^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)'') || (lastRetry.exitCode == ''143'' && !(lastRetry.message matches ''^(Pod was active on the node longer|Step exceeded its deadline)''))'
      limit: 10
      retryPolicy: Always
    securityContext:
      runAsNonRoot: true
      runAsUser: 1000
      seccompProfile:
        type: RuntimeDefault
  - container:
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"devices":{"@":["params_devices"]},"class_weights":{"@":["params_class_weights"]}},"sources":{"params_devices":{"form":"str"},"params_class_weights":{"form":"str"}},"gpus":1,"checkpoints":{"@join":["s3://example-bucket/headrace/images/",{"@":["run","id"]},"/checkpoints/train"]}}'
      - --dataset
      - /tmp/headrace-inputs/dataset
      - --seed
      - '{{inputs.parameters.seed}}'
      - --epochs
      - '{{inputs.parameters.epochs}}'
      - --batch_size
      - '{{inputs.parameters.batch_size}}'
      - --patience
      - '{{inputs.parameters.patience}}'
      - --in.params_devices
      - '{{inputs.parameters.params_devices}}'
      - --precision
      - '{{inputs.parameters.precision}}'
      - --model_fn
      - '{{inputs.parameters.model_fn}}'
      - --model_args
      - '{{inputs.parameters.model_args}}'
      - --loss
      - '{{inputs.parameters.loss}}'
      - --optimizer
      - '{{inputs.parameters.optimizer}}'
      - --learning_rate
      - '{{inputs.parameters.learning_rate}}'
      - --backbone
      - '{{inputs.parameters.backbone}}'
      - --augment
      - '{{inputs.parameters.augment}}'
      - --in.params_class_weights
      - '{{inputs.parameters.params_class_weights}}'
      - --in.run_id
      - '{{inputs.parameters.run_id}}'
      - --model
      - /tmp/headrace/outputs/model
      - --validation
      - /tmp/headrace/outputs/validation
      command:
      - headrace
      - step
      - train
      image: registry.example.com/ml/headrace-gpu:0.1.0
      resources:
        limits:
          nvidia.com/gpu: '1'
        requests:
          nvidia.com/gpu: '1'
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop:
          - ALL
      terminationMessagePath: /opt/ml/output/message
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
      - mountPath: /dev/shm
        name: shared-memory
    inputs:
      artifacts:
      - archive:
          none: {}
        mode: 493
        name: dataset
        path: /tmp/headrace-inputs/dataset
        recurseMode: true
      parameters:
      - name: seed
      - name: epochs
      - name: batch_size
      - name: patience
      - name: params_devices
      - name: precision
      - name: model_fn
      - name: model_args
      - name: loss
      - name: optimizer
      - name: learning_rate
      - name: backbone
      - name: augment
      - name: params_class_weights
      - name: run_id
    name: train
    nodeSelector:
      nvidia.com/gpu.present: 'true'
    outputs:
      artifacts:
      - archive:
          none: {}
        name: model
        path: /tmp/headrace/outputs/model
      parameters:
      - name: validation
        valueFrom:
          path: /tmp/headrace/outputs/validation
    podSpecPatch: '{"terminationGracePeriodSeconds": 120, "initContainers": [{"name": "init", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "containers": [{"name": "wait", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}]}'
    retryStrategy:
      backoff:
        duration: '10s'
      expression: '(lastRetry.message matches ''^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)'') || (lastRetry.exitCode == ''143'' && !(lastRetry.message matches ''^(Pod was active on the node longer|Step exceeded its deadline)''))'
      limit: 10
      retryPolicy: Always
    securityContext:
      runAsNonRoot: true
      runAsUser: 1000
      seccompProfile:
        type: RuntimeDefault
    tolerations:
    - effect: NoSchedule
      key: nvidia.com/gpu
      operator: Exists
    volumes:
    - emptyDir:
        medium: Memory
      name: shared-memory
  - container:
      args:
      - --headrace.plan
      - '{"target":"argo"}'
      - --dataset
      - /tmp/headrace-inputs/dataset
      - --model
      - /tmp/headrace-inputs/model
      - --slices
      - '{{inputs.parameters.slices}}'
      - --evaluation
      - /tmp/headrace/outputs/evaluation
      - --report
      - /tmp/headrace/outputs/report.html
      - --metrics
      - /tmp/headrace/outputs/metrics
      - --beats_baseline
      - /tmp/headrace/outputs/beats_baseline
      command:
      - headrace
      - step
      - evaluate
      image: registry.example.com/ml/headrace-cpu:0.1.0
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop:
          - ALL
      terminationMessagePath: /opt/ml/output/message
      terminationMessagePolicy: FallbackToLogsOnError
    inputs:
      artifacts:
      - archive:
          none: {}
        mode: 493
        name: dataset
        path: /tmp/headrace-inputs/dataset
        recurseMode: true
      - archive:
          none: {}
        mode: 493
        name: model
        path: /tmp/headrace-inputs/model
        recurseMode: true
      parameters:
      - name: slices
    name: evaluate
    outputs:
      artifacts:
      - archive:
          none: {}
        name: evaluation
        path: /tmp/headrace/outputs/evaluation
      - archive:
          none: {}
        name: report
        path: /tmp/headrace/outputs/report.html
      parameters:
      - name: metrics
        valueFrom:
          path: /tmp/headrace/outputs/metrics
      - name: beats_baseline
        valueFrom:
          path: /tmp/headrace/outputs/beats_baseline
    podSpecPatch: '{"initContainers": [{"name": "init", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "containers": [{"name": "wait", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}]}'
    retryStrategy:
      backoff:
        duration: '10s'
      expression: '(lastRetry.message matches ''^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)'') || (lastRetry.exitCode == ''143'' && !(lastRetry.message matches ''^(Pod was active on the node longer|Step exceeded its deadline)''))'
      limit: 10
      retryPolicy: Always
    securityContext:
      runAsNonRoot: true
      runAsUser: 1000
      seccompProfile:
        type: RuntimeDefault
