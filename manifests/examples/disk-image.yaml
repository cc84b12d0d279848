# pxelet's own installer writes the image over the machine's only disk, and adds the k3s agent.
# docs/examples.md lists the files that it needs.
apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata: { name: nodes, namespace: pxelet }
spec:
  image:
    source: { path: debian-13-generic-amd64.qcow2 } # under /srv/pxelet
  k3s:
    server: https://192.0.2.2:6443
    binary: { path: k3s/k3s }
    images: [{ path: k3s/k3s-airgap-images-amd64.tar.zst }]
  machines:
    - { name: node-1, macs: ['52:54:00:12:34:56'] }
