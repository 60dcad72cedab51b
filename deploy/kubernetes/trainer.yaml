# One trainer works at a time. A second replica would only stand by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oddsmith-trainer
  labels: &labels {app.kubernetes.io/name: oddsmith, app.kubernetes.io/component: trainer}
spec:
  replicas: 1
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      containers:
        - name: oddsmith
          args: [run, --role, trainer]
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 8Gi}
