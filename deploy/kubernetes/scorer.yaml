apiVersion: apps/v1
kind: Deployment
metadata:
  name: oddsmith-scorer
  labels: &labels {app.kubernetes.io/name: oddsmith, app.kubernetes.io/component: scorer}
spec:
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      containers:
        - name: oddsmith
          args: [run, --role, scorer]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: oddsmith-scorer
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: oddsmith-scorer}
  minReplicas: 2
  # Scorers beyond ODDSMITH_SCORERS, or the partitions of the events topic, would have nothing to read.
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    # Each change rebalances the group, so change seldom.
    scaleUp: {stabilizationWindowSeconds: 120}
    scaleDown: {stabilizationWindowSeconds: 900}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oddsmith-scorer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: oddsmith, app.kubernetes.io/component: scorer}
---
# POST /score and the status page.
apiVersion: v1
kind: Service
metadata:
  name: oddsmith
spec:
  selector: {app.kubernetes.io/name: oddsmith, app.kubernetes.io/component: scorer}
  ports:
    - {name: http, port: 6066, targetPort: http}
