# Installs Ubuntu Server 24.04 from its ISO, then the k3s agent. It erases vars.disk.
# The machine holds the whole ISO in memory. docs/examples.md lists the files and the Secret that it needs.
apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata:
  name: ubuntu
spec:
  boot:
    kernel: { path: ubuntu/vmlinuz }
    initrds: [{ path: ubuntu/initrd }]
    args:
      - ip=dhcp url={{ urls.assets.iso }}
      # Or cloud-init would take url= for its own config, and fetch the ISO again.
      - cloud-config-url=/dev/null
      - autoinstall ds=nocloud;s={{ urls.base }}
  assets:
    iso: { path: ubuntu/live-server-amd64.iso }
    k3s: { path: k3s/k3s }
    images: { path: k3s/k3s-airgap-images-amd64.tar.zst }
  vars:
    disk: /dev/sda
  secrets: [site]
  k3s:
    server: https://192.0.2.2:6443
  files:
    meta-data: |
      instance-id: {{ machine.name | json }}
    user-data: |
      #cloud-config
      autoinstall:
        version: 1
        refresh-installer: { update: false }
        apt: { geoip: false, fallback: offline-install }
        identity:
          hostname: {{ machine.name | json }}
          username: ops
          password: {{ secrets.site.passwordHash | json }}
        ssh: { install-server: true }
        storage:
          layout:
            name: direct
            match: { path: {{ vars.disk | json }} }
        late-commands:
          - wget -qO /tmp/k3s.sh '{{ urls.base }}k3s.sh'
          - sh /tmp/k3s.sh /target
          - wget -qO- --post-data= '{{ urls.done }}'
        error-commands:
          - wget -qO- --post-data="$(journalctl -n 20 -o cat)" '{{ urls.failed }}'
    k3s.yaml: |
      server: {{ k3s.server | json }}
      token: {{ k3s.token | json }}
      node-name: {{ machine.name | json }}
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
    - name: node-2
      macs: ['52:54:00:12:34:02']
