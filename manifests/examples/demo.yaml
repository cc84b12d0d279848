# What `npm run demo` applies. The demo makes the small image that it names, which runs /etc/guest.sh.
apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata:
  name: demo
spec:
  image:
    source: { path: demo.img }
    files:
      /etc/guest.sh:
        content: say 'Hello from {{ machine.name }} in {{ vars.site }}, by a file that pxelet rendered for me.'
  vars:
    site: store-0042
  machines:
    - name: till-1
      macs: ['52:54:00:12:34:56']
      address: 192.0.2.11
