# The smallest PXE that boots a machine: Debian's installer, which then asks its questions on the screen.
# Unpack Debian's netboot.tar.gz, and copy linux and initrd.gz to /srv/pxelet/debian/.
apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata:
  name: minimal
spec:
  boot:
    kernel: { path: debian/linux }
    initrds: [{ path: debian/initrd.gz }]
  machines:
    - name: node-1
      macs: ['52:54:00:12:34:56']
