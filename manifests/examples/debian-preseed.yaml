# Installs Debian from a mirror on site, then the k3s agent. It erases vars.disk.
# docs/examples.md lists the files and the Secret that it needs.
apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata:
  name: debian
spec:
  boot:
    kernel: { path: debian/linux }
    initrds: [{ path: debian/initrd.gz }]
    args:
      - auto=true priority=critical interface=auto
      # The NIC that booted, and not the first that has a link.
      - "BOOTIF=01-{{ machine.mac | replace: ':', '-' }}"
      # Without this, the installer asks for a name server when the lease has none.
      - netcfg/get_nameservers=
      - hostname={{ machine.name }} domain=
      - url={{ urls.base }}preseed.cfg
    # For Secure Boot, add Debian's signed loaders. Beside another DHCP server, its next-server must be this agent.
    # grub:
    #   shim: { path: debian/bootnetx64.efi }
    #   image: { path: debian/grubx64.efi }
  assets:
    mirror: { path: debian/mirror/ }
  vars:
    disk: /dev/sda
  secrets: [site]
  k3s:
    server: https://192.0.2.2:6443
    binary: { path: k3s/k3s }
    images: [{ path: k3s/k3s-airgap-images-amd64.tar.zst }]
  files:
    preseed.cfg: |
      d-i debian-installer/locale string en_US.UTF-8
      d-i keyboard-configuration/xkb-keymap select us
      d-i time/zone string Etc/UTC
      d-i clock-setup/ntp boolean false

      d-i mirror/country string manual
      d-i mirror/http/hostname string {{ urls.host }}
      d-i mirror/http/directory string {{ urls.assets.mirror | split: urls.host | last }}
      d-i mirror/http/proxy string
      d-i apt-setup/services-select multiselect

      d-i passwd/root-login boolean false
      d-i passwd/user-fullname string Site operator
      d-i passwd/username string ops
      d-i passwd/user-password-crypted password {{ secrets.site.passwordHash }}

      d-i partman-auto/disk string {{ vars.disk }}
      d-i partman-auto/method string regular
      d-i partman-auto/choose_recipe select atomic
      d-i partman-lvm/device_remove_lvm boolean true
      d-i partman-efi/non_efi_system boolean true
      d-i partman-partitioning/confirm_write_new_label boolean true
      d-i partman/choose_partition select finish
      d-i partman/confirm boolean true
      d-i partman/confirm_nooverwrite boolean true
      d-i grub-installer/bootdev string {{ vars.disk }}
      # UEFI must keep the network first, or a reinstall would never start.
      d-i grub-installer/update-nvram boolean false
      d-i grub-installer/force-efi-extra-removable boolean true

      tasksel tasksel/first multiselect ssh-server
      d-i finish-install/reboot_in_progress note
      d-i preseed/late_command string wget -qO /tmp/finish.sh '{{ urls.base }}finish.sh' && sh /tmp/finish.sh
    finish.sh: |
      # The mirror's URL works only during the install. Write the machine's permanent apt sources here.
      : >/target/etc/apt/sources.list
      if wget -qO /tmp/k3s.sh '{{ urls.k3sInstall }}' && sh /tmp/k3s.sh /target >/tmp/k3s.log 2>&1; then
        wget -qO- --post-data= '{{ urls.done }}'
      else
        wget -qO- --post-data="$(tail -n 20 /tmp/k3s.log)" '{{ urls.failed }}'
      fi
  machines:
    - name: node-1
      macs: ['52:54:00:12:34:01']
