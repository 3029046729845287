# Only Prometheus reaches the DaemonSet's pods, and they reach nothing. The kubelet's probes and
# `kubectl port-forward` come from the pod's own node, and pass in any case.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: logwatch
  namespace: logwatch
  labels:
    app.kubernetes.io/name: logwatch
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: logwatch
  # With --push, add an egress rule for the gateway and for DNS.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        # The Prometheus Operator's pods. Add your proxy here, if browsers come through one.
        - namespaceSelector:
            matchLabels:
              # The namespace that your Prometheus runs in.
              kubernetes.io/metadata.name: monitoring
          podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [prometheus, prometheus-agent]}
      ports:
        - {protocol: TCP, port: 9877}
