apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: headrace, namespace: ray}
spec:
  rayVersion: 2.61.0
  headGroupSpec:
    # The head takes no blocks, so that it outlives a worker that runs out of memory.
    rayStartParams: {num-cpus: "0", include-dashboard: "false", disable-usage-stats: "true"}
    template:
      spec:
        containers:
          - name: ray-head
            image: registry.example.com/ml/headrace-ray:1
            env:
              - &token {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: ray-token, key: auth_token}}}
              # With fork support, the server that the head forks for a client sometimes dies.
              - {name: GRPC_ENABLE_FORK_SUPPORT, value: "0"}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: client, containerPort: 10001}
            resources:
              limits: {cpu: "2", memory: 8Gi}
            # KubeRay's own probes ask the dashboard's agent, which this image lacks.
            readinessProbe: {tcpSocket: {port: 10001}}
            livenessProbe: {tcpSocket: {port: 6379}, initialDelaySeconds: 60}
  workerGroupSpecs:
    - groupName: workers
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams: {node-manager-port: "6380"}
      template:
        spec:
          serviceAccountName: headrace-ray # with the right to read the data, and to write and delete under `shards`
          containers:
            - name: ray-worker
              image: registry.example.com/ml/headrace-ray:1
              env: [*token]
              resources:
                limits: {cpu: "8", memory: 16Gi}
              readinessProbe: {tcpSocket: {port: 6380}}
              livenessProbe: {tcpSocket: {port: 6380}, initialDelaySeconds: 60}
