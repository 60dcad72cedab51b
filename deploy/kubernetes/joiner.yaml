apiVersion: apps/v1
kind: Deployment
metadata:
  name: oddsmith-joiner
  labels: &labels {app.kubernetes.io/name: oddsmith, app.kubernetes.io/component: joiner}
spec:
  replicas: 1
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      containers:
        - name: oddsmith
          args: [run, --role, joiner]
          resources:
            requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 10Gi}
            limits: {memory: 2Gi}
