# Boots Flatcar, and installs it over vars.disk. At its first start, it adds the k3s agent.
# docs/examples.md lists the files and the Secret that it needs.
apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata:
  name: flatcar
spec:
  boot:
    kernel: { path: flatcar/flatcar_production_pxe.vmlinuz }
    initrds: [{ path: flatcar/flatcar_production_pxe_image.cpio.gz }]
    args:
      - flatcar.first_boot=1
      - ignition.config.url={{ urls.base }}install.ign
  assets:
    disk: { path: flatcar/flatcar_production_image.bin.bz2 }
  vars:
    disk: /dev/sda
  secrets: [site]
  k3s:
    server: https://192.0.2.2:6443
    binary: { path: k3s/k3s }
    images: [{ path: k3s/k3s-airgap-images-amd64.tar.zst }]
  files:
    install.ign: |
      {%- capture unit -%}
      [Unit]
      Wants=network-online.target
      After=network-online.target
      [Service]
      Type=oneshot
      ExecStart=/bin/bash /opt/install.sh
      [Install]
      WantedBy=multi-user.target
      {% endcapture -%}
      {
        "ignition": { "version": "3.3.0" },
        "storage": {
          "files": [{ "path": "/opt/install.sh", "contents": { "source": "{{ urls.base }}install.sh" } }]
        },
        "systemd": { "units": [{ "name": "install.service", "enabled": true, "contents": {{ unit | json }} }] }
      }
    install.sh: |
      cd /tmp
      if curl -fsS -o write.sh '{{ urls.base }}write.sh' && bash write.sh >write.log 2>&1; then
        curl -fsS --data '' '{{ urls.done }}'
        systemctl reboot
      else
        tail -n 20 write.log | curl -fsS --data-binary @- '{{ urls.failed }}'
      fi
    write.sh: |
      set -euo pipefail
      curl -fsS -o flatcar.bin.bz2 '{{ urls.assets.disk }}'
      curl -fsS -o node.ign '{{ urls.base }}node.ign'
      # An old system's volumes would keep the disk busy.
      lvm vgchange --activate n
      # Under BIOS there is no such entry.
      network=$(efibootmgr | sed -n 's/^BootCurrent: //p') || true
      flatcar-install -d '{{ vars.disk }}' -f flatcar.bin.bz2 -i node.ign ${network:+-u}
      if [ -n "$network" ]; then
        # -u has put the disk first. The network must come first, or a reinstall would never start.
        others=$(efibootmgr | sed -n 's/^BootOrder: //p' | tr , '\n' | grep -vx "$network" | paste -sd,)
        efibootmgr --bootorder "$network,$others"
      fi
    node.ign: |
      {%- capture unit -%}
      [Unit]
      ConditionPathExists=/opt/k3s.sh
      Wants=network-online.target
      After=network-online.target
      [Service]
      Type=oneshot
      ExecStart=/bin/sh /opt/k3s.sh / /opt/bin
      ExecStart=/usr/bin/rm /opt/k3s.sh
      ExecStart=/usr/bin/systemctl start --no-block k3s-agent.service
      [Install]
      WantedBy=multi-user.target
      {% endcapture -%}
      {
        "ignition": { "version": "3.3.0" },
        "passwd": { "users": [{ "name": "core", "passwordHash": {{ secrets.site.passwordHash | json }} }] },
        "storage": {
          "files": [
            { "path": "/etc/hostname", "overwrite": true, "mode": 420, "contents": { "source": "data:,{{ machine.name }}" } },
            { "path": "/opt/k3s.sh", "mode": 384, "contents": { "source": "{{ urls.k3sInstall }}" } }
          ]
        },
        "systemd": { "units": [{ "name": "k3s-install.service", "enabled": true, "contents": {{ unit | json }} }] }
      }
  machines:
    - name: node-5
      macs: ['52:54:00:12:34:05']
