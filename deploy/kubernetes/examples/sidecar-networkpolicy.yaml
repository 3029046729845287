# For the namespace of jobs with a sidecar: only Prometheus reaches the watcher's port.
# A policy covers the whole pod, so the job's own ports are left open, as its ranks need them.
# Policies add up: where another already limits these pods, delete the second rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: logwatch-sidecar
spec:
  podSelector:
    matchLabels:
      xla-logwatch: sidecar
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              # The namespace that your Prometheus runs in.
              kubernetes.io/metadata.name: monitoring
          podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [prometheus, prometheus-agent]}
      ports:
        - {protocol: TCP, port: 9877}
    - ports:
        - {protocol: TCP, port: 1, endPort: 9876}
        - {protocol: TCP, port: 9878, endPort: 65535}
        - {protocol: UDP}
        - {protocol: SCTP}
