# Runs Debian Live and the k3s agent from memory, at every boot. It touches no disk.
# docs/examples.md lists the files that it needs.
apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata:
  name: diskless
spec:
  policy: Always
  boot:
    kernel: { path: debian-live/vmlinuz }
    initrds: [{ path: debian-live/initrd.img }]
    args:
      - boot=live hostname={{ machine.name }}
      # With all its components, Debian Live logs a user with sudo in on the console.
      - components=hostname,hooks noautologin
      # The NIC that booted, and not the first that has a link.
      - "BOOTIF=01-{{ machine.mac | replace: ':', '-' }}"
      - fetch={{ urls.assets.root }}
      - live-config.hooks={{ urls.base }}start.sh
  assets:
    root: { path: debian-live/filesystem.squashfs }
  k3s:
    server: https://192.0.2.2:6443
    binary: { path: k3s/k3s }
    images: [{ path: k3s/k3s-airgap-images-amd64.tar.zst }]
  files:
    start.sh: |
      #!/bin/sh
      set -eu
      # containerd cannot mount its overlays on the live system's overlay file system.
      mkdir -p /var/lib/rancher
      mount -t tmpfs rancher /var/lib/rancher
      wget -qO /tmp/k3s.sh '{{ urls.k3sInstall }}'
      sh /tmp/k3s.sh /
      systemctl start --no-block k3s-agent.service
  machines:
    - name: node-4
      macs: ['52:54:00:12:34:04']
