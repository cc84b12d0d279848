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
      # Without this, cloud-init would take url= for its own config, and fetch the ISO again.
      - cloud-config-url=/dev/null
      - autoinstall ds=nocloud;s={{ urls.base }}
  assets:
    iso: { path: ubuntu/live-server-amd64.iso }
  vars:
    disk: /dev/sda
  secrets: [site]
  k3s:
    server: https://192.0.2.2:6443
    binary: { path: k3s/k3s }
    images: [{ path: k3s/k3s-airgap-images-amd64.tar.zst }]
  files:
    meta-data: |
      instance-id: {{ machine.name | json }}
    # cloud-init asks for these two as well, and retries for 10 s if one is missing.
    vendor-data: ''
    network-config: ''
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
          # UEFI must keep the network first, or a reinstall would never start.
          grub: { reorder_uefi: true }
        late-commands:
          - wget -qO /tmp/k3s.sh '{{ urls.k3sInstall }}'
          - sh /tmp/k3s.sh /target
          - wget -qO- --post-data= '{{ urls.done }}'
        error-commands:
          - wget -qO- --post-data="$(journalctl -n 20 -o cat)" '{{ urls.failed }}'
  machines:
    - name: node-2
      macs: ['52:54:00:12:34:02']
