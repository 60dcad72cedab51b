# What the pods of all three roles have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "6066"
    spec:
      automountServiceAccountToken: false
      # They would add variables such as ODDSMITH_PORT, which look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # numba only reads compiled kernels from a folder in which it can write.
        - name: kernels
          image: oddsmith
          command: [cp, -R, /var/cache/oddsmith/., /kernels]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 128Mi}
          volumeMounts:
            - {name: kernels, mountPath: /kernels}
      containers:
        - name: oddsmith
          image: oddsmith
          envFrom:
            - configMapRef: {name: oddsmith}
            - secretRef: {name: oddsmith}
          ports:
            - {name: http, containerPort: 6066}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext: *confined
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/oddsmith}
            - {name: data, mountPath: /var/lib/oddsmith}
            - {name: tmp, mountPath: /tmp}
      # All state is in Kafka, and the disk is only a cache.
      volumes:
        - {name: kernels, emptyDir: {}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
