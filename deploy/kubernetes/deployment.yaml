apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensord
  labels:
    app.kubernetes.io/name: tensord
spec:
  # There is no "replicas", which would undo the autoscaler's choice at every apply.
  selector:
    matchLabels:
      app.kubernetes.io/name: tensord
  # An update takes one spare GPU, and never lowers the capacity.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tensord
    spec:
      automountServiceAccountToken: false
      # A Service's links are variables named TENSORD_*, which is where the daemon finds settings.
      enableServiceLinks: false
      # preStop, drain_timeout_ms, and the 11 s that failing the remaining calls may take.
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule

      initContainers:
        - name: pull
          image: tensord
          command: [tensorctl, pull, openai-community/gpt2]
          env:
            # NVIDIA's base image asks for every GPU, and this container needs none.
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: tensord, key: hf-token, optional: true}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}

      containers:
        - name: tensord
          image: tensord
          args:
            - --model=openai-community/gpt2
            - --device=cuda
            - --listen=tcp:0.0.0.0:7070
            - --http=tcp:0.0.0.0:8000
            - --token-file=/run/secrets/tensord/token
            - --drain-timeout-ms=30000
          ports:
            - {name: rpc, containerPort: 7070}
            - {name: http, containerPort: 8000}
          # There is no limit on the CPU: a throttled worker would leave the GPU idle.
          resources:
            requests: {cpu: "2", memory: 8Gi, nvidia.com/gpu: 1}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          # /health answers once the models are loaded. This allows ten minutes for that.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # SIGTERM closes the ports, so it waits until the Service has stopped sending clients.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: kernels, mountPath: /var/cache/tensord}
            - {name: token, mountPath: /run/secrets/tensord, readOnly: true}

      volumes:
        - name: models
          emptyDir: {}
        # The image's CUDA_CACHE_PATH, for a GPU that is newer than the build. It outlasts a restart
        # of the container. A pod that outgrew the limit would be evicted, so CUDA_CACHE_MAXSIZE is less.
        - name: kernels
          emptyDir: {sizeLimit: 5Gi}
        - name: token
          secret:
            secretName: tensord
            items:
              - {key: token, path: token}
