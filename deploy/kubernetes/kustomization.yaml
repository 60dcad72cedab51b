# Set the image and the settings here, then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

images:
  - name: oddsmith
    newName: registry.example/oddsmith
    newTag: 0.2.0

# A changed setting gives the ConfigMap a new name, which restarts the pods.
configMapGenerator:
  - name: oddsmith
    literals:
      - ODDSMITH_BROKERS=kafka:9092
      - ODDSMITH_UNLABELLED=skip
      - ODDSMITH_PARTITIONS=8
      - ODDSMITH_SCORERS=8

resources:
  - scorer.yaml
  - joiner.yaml
  - trainer.yaml

patches:
  - path: pod.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/name=oddsmith
