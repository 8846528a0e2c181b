# Probes a model gently every 15 minutes, and pushes the result to a Prometheus Pushgateway.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: infercheck
automountServiceAccountToken: false
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: infercheck-monitor
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 840
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: infercheck
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: infercheck
              image: registry.example.com/infercheck:COMMIT
              command: [sh, -c]
              args:
                # The verdict is one of the metrics, so the Job fails only if it has nothing to push, or cannot push.
                - |
                  infercheck probe "$MODEL_URL" --level gentle --api-key-file "$KEY_FILE" --out results
                  infercheck report results --format prometheus > metrics.txt
                  test -s metrics.txt && python -c '
                  import os, httpx
                  httpx.put(os.environ["PUSH_URL"], content=open("metrics.txt", "rb").read()).raise_for_status()'
              env:
                - {name: MODEL_URL, value: "https://my-model.example.com"}
                - {name: PUSH_URL, value: "http://pushgateway:9091/metrics/job/infercheck/instance/my-model"}
                # For a server that needs no key, remove --api-key-file: the `auth` checks would fail it.
                - {name: KEY_FILE, value: /var/run/secrets/model/token}
              resources:
                requests: {cpu: 250m, memory: 256Mi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: scratch, mountPath: /tmp}
                - {name: token, mountPath: /var/run/secrets/model, readOnly: true}
          volumes:
            - {name: scratch, emptyDir: {}}
            # The service account's token, which the kubelet renews. For a fixed key, mount a Secret here instead.
            - name: token
              projected:
                sources:
                  - serviceAccountToken: {path: token, expirationSeconds: 3600}
