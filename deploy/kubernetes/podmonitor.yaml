# Scrapes the DaemonSet and the sidecars. Your Prometheus may select only resources with a certain
# label, such as `release`: add it to these and to the PrometheusRule.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: logwatch
  namespace: logwatch
  labels:
    app.kubernetes.io/name: logwatch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: logwatch
  podMetricsEndpoints:
    - port: logwatch
      interval: 15s
      relabelings:
        - {action: replace, targetLabel: job, replacement: logwatch}
        # Use the node's name, because the pod's address changes at a restart.
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: labeldrop, regex: pod}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: logwatch-sidecars
  namespace: logwatch
  labels:
    app.kubernetes.io/name: logwatch
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      xla-logwatch: sidecar
  podMetricsEndpoints:
    - port: logwatch
      interval: 15s
      relabelings:
        - {action: replace, targetLabel: job, replacement: logwatch}
        - action: replace
          targetLabel: instance
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
          separator: /
