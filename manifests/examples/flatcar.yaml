# Boots Flatcar, and installs it over vars.disk. At its first start, Ignition adds the k3s agent.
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
    k3s: { path: k3s/k3s }
    images: { path: k3s/k3s-airgap-images-amd64.tar.zst }
  vars:
    disk: /dev/sda
  secrets: [site]
  k3s:
    server: https://192.0.2.2:6443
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
      if {
        curl -fsS -o flatcar.bin.bz2 '{{ urls.assets.disk }}' &&
          curl -fsS -o node.ign '{{ urls.base }}node.ign' &&
          flatcar-install -d '{{ vars.disk }}' -f flatcar.bin.bz2 -i node.ign
      } >install.log 2>&1; then
        curl -fsS --data '' '{{ urls.done }}'
        systemctl reboot
      else
        tail -n 20 install.log | curl -fsS --data-binary @- '{{ urls.failed }}'
      fi
    node.ign: |
      {%- capture unit -%}
      [Unit]
      Wants=network-online.target
      After=network-online.target
      [Service]
      Type=notify
      ExecStart=/opt/bin/k3s agent
      Delegate=yes
      KillMode=process
      TimeoutStartSec=0
      Restart=always
      RestartSec=5
      [Install]
      WantedBy=multi-user.target
      {% endcapture -%}
      {
        "ignition": { "version": "3.3.0" },
        "passwd": { "users": [{ "name": "core", "passwordHash": {{ secrets.site.passwordHash | json }} }] },
        "storage": {
          "files": [
            { "path": "/etc/hostname", "overwrite": true, "mode": 420, "contents": { "source": "data:,{{ machine.name }}" } },
            { "path": "/opt/bin/k3s", "mode": 493, "contents": { "source": "{{ urls.assets.k3s }}" } },
            { "path": "/etc/rancher/k3s/config.yaml", "mode": 384, "contents": { "source": "{{ urls.base }}k3s.yaml" } },
            {
              "path": "/var/lib/rancher/k3s/agent/images/k3s.tar.zst",
              "contents": { "source": "{{ urls.assets.images }}" }
            }
          ]
        },
        "systemd": { "units": [{ "name": "k3s-agent.service", "enabled": true, "contents": {{ unit | json }} }] }
      }
    k3s.yaml: |
      server: {{ k3s.server | json }}
      token: {{ k3s.token | json }}
      node-name: {{ machine.name | json }}
  machines:
    - name: node-5
      macs: ['52:54:00:12:34:05']
