# Probes a model once, after a deployment. Set the image and the URL, and read the report with `kubectl logs`.
apiVersion: batch/v1
kind: Job
metadata:
  name: infercheck-gate
  annotations:
    # In a Helm chart, these run the Job after each install or upgrade, and the release fails if the Job does.
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 1800
  podFailurePolicy:
    rules:
      # A failing verdict (1) and bad input (2) are final. "Could not tell" (3) is tried again.
      - action: FailJob
        onExitCodes: {containerName: infercheck, operator: In, values: [1, 2]}
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: infercheck
          image: registry.example.com/infercheck:COMMIT
          args: [probe, "http://my-model:8000", --wait, 10m]
          env:
            - name: INFERCHECK_API_KEY
              valueFrom:
                secretKeyRef: {name: my-model, key: api-key, optional: true}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
