# kubectl apply -k deploy/kubernetes
#
# Needs Kubernetes 1.30+, KEDA, your own build of the Dockerfile, and a Secret named toolbus.
# See docs/guides/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: toolbus

resources:
  - nats.yaml
  - bridge.yaml
  - worker.yaml
  - prometheus.yaml

images:
  - name: toolbus
    newName: registry.example.com/toolbus
    newTag: latest

# Their names end in a hash of the file, so a change restarts the pods one by one.
configMapGenerator:
  - name: toolbus
    files: [config/toolbus.toml]
  - name: nats
    files: [config/nats.conf]
  - name: prometheus
    files: [config/prometheus.yml]
