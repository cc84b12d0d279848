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
      - boot=live components hostname={{ machine.name }}
      - fetch={{ urls.assets.root }}
      - live-config.hooks={{ urls.base }}start.sh
  assets:
    root: { path: debian-live/filesystem.squashfs }
    k3s: { path: k3s/k3s }
    images: { path: k3s/k3s-airgap-images-amd64.tar.zst }
  k3s:
    server: https://192.0.2.2:6443
  files:
    start.sh: |
      #!/bin/sh
      set -eu
      # containerd's overlays cannot lie on the live system's own.
      mkdir -p /var/lib/rancher
      mount -t tmpfs rancher /var/lib/rancher
      wget -qO /tmp/k3s.sh '{{ urls.base }}k3s.sh'
      sh /tmp/k3s.sh /
      systemctl start --no-block k3s-agent.service
    k3s.yaml: |
      server: {{ k3s.server | json }}
      token: {{ k3s.token | json }}
      node-name: {{ machine.name | json }}
      # k3s refuses a known name from a machine that has lost its node password.
      with-node-id: true
    k3s-agent.service: |
      [Unit]
      Wants=network-online.target
      After=network-online.target
      [Service]
      Type=notify
      ExecStart=/usr/local/bin/k3s agent
      Delegate=yes
      KillMode=process
      TimeoutStartSec=0
      Restart=always
      RestartSec=5
      [Install]
      WantedBy=multi-user.target
    k3s.sh: |
      # Installs the k3s agent in the system at $1, with no uplink.
      set -eu
      cd "$1"
      mkdir -p etc/rancher/k3s var/lib/rancher/k3s/agent/images
      wget -qO usr/local/bin/k3s '{{ urls.assets.k3s }}'
      chmod 755 usr/local/bin/k3s
      wget -qO var/lib/rancher/k3s/agent/images/k3s.tar.zst '{{ urls.assets.images }}'
      (umask 077 && wget -qO etc/rancher/k3s/config.yaml '{{ urls.base }}k3s.yaml')
      wget -qO etc/systemd/system/k3s-agent.service '{{ urls.base }}k3s-agent.service'
      chroot . systemctl enable k3s-agent.service
  machines:
    - name: node-4
      macs: ['52:54:00:12:34:04']
