apiVersion: 1
providers:
  - name: oddsmith
    type: file
    options: {path: /etc/grafana/dashboards}
