apiVersion: 1
providers:
  - {name: Purveyor, type: file, options: {path: /etc/grafana/dashboards}}
