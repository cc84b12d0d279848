# What `npm run demo` applies. The demo builds the small Linux that it names, which runs the script at guest.run=.
apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata:
  name: demo
spec:
  boot:
    kernel: { path: demo/linux }
    initrds: [{ path: demo/initrd.gz }]
    args:
      - console=ttyS0 quiet no_timer_check
      - hostname={{ machine.name }}
      - guest.run={{ urls.base }}hello.sh
  files:
    hello.sh: |
      say 'Hello from {{ machine.name }} in {{ vars.site }}, by a script that pxelet rendered for me.'
      post {{ urls.done }} && say 'I have reported my install as done.'
  vars:
    site: store-0042
  machines:
    - name: till-1
      macs: ['52:54:00:12:34:56']
      address: 192.0.2.11
