# Made by "npm run generate". Change the source, not this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pxes.pxelet.dev
  annotations:
    pxelet.dev/revision: "3"
spec:
  group: pxelet.dev
  scope: Namespaced
  names:
    kind: PXE
    singular: pxe
    plural: pxes
    categories:
      - pxelet
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - type: string
          name: Ready
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - type: string
          name: Synced
          jsonPath: .status.conditions[?(@.type=="Synced")].status
        - type: integer
          name: Machines
          jsonPath: .status.machines.total
        - type: integer
          name: Failed
          jsonPath: .status.machines.failed
        - type: string
          name: Status
          jsonPath: .status.conditions[?(@.type=="Ready")].message
        - type: date
          name: Age
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: A group of machines and how they boot.
          required:
            - spec
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
              properties:
                name:
                  type: string
                  maxLength: 63
            spec:
              type: object
              x-kubernetes-validations:
                - rule: has(self.boot) || has(self.image)
                  message: give boot or image
              description: The machines, and what they boot. Give boot.kernel or image.source.
              properties:
                policy:
                  description: "Once (default): install, then boot from disk. Always: boot from the network every time."
                  type: string
                  enum:
                    - Once
                    - Always
                boot:
                  description: The kernel that the machines boot. Give this or image.
                  type: object
                  required:
                    - kernel
                  properties:
                    arch:
                      description: "The image's architecture. Default: amd64."
                      type: string
                      enum:
                        - amd64
                        - arm64
                    kernel:
                      description: The Linux kernel.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-validations:
                        - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                          message: give either a path, or a url with its sha256
                      properties:
                        url:
                          description: Where to download it from.
                          type: string
                          maxLength: 2048
                          pattern: ^https?:\/\/\S+$
                        sha256:
                          description: The SHA-256 of the download. Required with url.
                          type: string
                          pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                        path:
                          description: A file or folder in one of the agent's assetDirs.
                          type: string
                          minLength: 1
                          maxLength: 1024
                    initrds:
                      description: The initial RAM disks, in load order.
                      maxItems: 16
                      type: array
                      items:
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-validations:
                          - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                            message: give either a path, or a url with its sha256
                        properties:
                          url:
                            description: Where to download it from.
                            type: string
                            maxLength: 2048
                            pattern: ^https?:\/\/\S+$
                          sha256:
                            description: The SHA-256 of the download. Required with url.
                            type: string
                            pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                          path:
                            description: A file or folder in one of the agent's assetDirs.
                            type: string
                            minLength: 1
                            maxLength: 1024
                    args:
                      description: Kernel arguments. Each is a Liquid template.
                      type: array
                      items:
                        type: string
                    grub:
                      description: Boots UEFI machines through shim and GRUB, not iPXE, as Secure Boot needs.
                      type: object
                      required:
                        - shim
                        - image
                      properties:
                        shim:
                          description: The signed shim.
                          type: object
                          x-kubernetes-map-type: atomic
                          x-kubernetes-validations:
                            - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                              message: give either a path, or a url with its sha256
                          properties:
                            url:
                              description: Where to download it from.
                              type: string
                              maxLength: 2048
                              pattern: ^https?:\/\/\S+$
                            sha256:
                              description: The SHA-256 of the download. Required with url.
                              type: string
                              pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                            path:
                              description: A file or folder in one of the agent's assetDirs.
                              type: string
                              minLength: 1
                              maxLength: 1024
                        image:
                          description: The signed netboot GRUB.
                          type: object
                          x-kubernetes-map-type: atomic
                          x-kubernetes-validations:
                            - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                              message: give either a path, or a url with its sha256
                          properties:
                            url:
                              description: Where to download it from.
                              type: string
                              maxLength: 2048
                              pattern: ^https?:\/\/\S+$
                            sha256:
                              description: The SHA-256 of the download. Required with url.
                              type: string
                              pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                            path:
                              description: A file or folder in one of the agent's assetDirs.
                              type: string
                              minLength: 1
                              maxLength: 1024
                    ipxe:
                      description: "Your own iPXE. Default: that of pxelet's installer, or else the system's."
                      type: object
                      properties:
                        bios:
                          description: iPXE for BIOS, such as undionly.kpxe.
                          type: object
                          x-kubernetes-map-type: atomic
                          x-kubernetes-validations:
                            - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                              message: give either a path, or a url with its sha256
                          properties:
                            url:
                              description: Where to download it from.
                              type: string
                              maxLength: 2048
                              pattern: ^https?:\/\/\S+$
                            sha256:
                              description: The SHA-256 of the download. Required with url.
                              type: string
                              pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                            path:
                              description: A file or folder in one of the agent's assetDirs.
                              type: string
                              minLength: 1
                              maxLength: 1024
                        uefi:
                          description: iPXE for UEFI, such as snponly.efi.
                          type: object
                          x-kubernetes-map-type: atomic
                          x-kubernetes-validations:
                            - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                              message: give either a path, or a url with its sha256
                          properties:
                            url:
                              description: Where to download it from.
                              type: string
                              maxLength: 2048
                              pattern: ^https?:\/\/\S+$
                            sha256:
                              description: The SHA-256 of the download. Required with url.
                              type: string
                              pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                            path:
                              description: A file or folder in one of the agent's assetDirs.
                              type: string
                              minLength: 1
                              maxLength: 1024
                      nullable: true
                  nullable: true
                image:
                  description: A disk image for pxelet's own installer to write. Give this or boot.
                  type: object
                  required:
                    - source
                  properties:
                    source:
                      description: "A whole disk: qcow2 or raw, as it is or in gz, xz, zst or tar."
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-validations:
                        - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                          message: give either a path, or a url with its sha256
                      properties:
                        url:
                          description: Where to download it from.
                          type: string
                          maxLength: 2048
                          pattern: ^https?:\/\/\S+$
                        sha256:
                          description: The SHA-256 of the download. Required with url.
                          type: string
                          pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                        path:
                          description: A file or folder in one of the agent's assetDirs.
                          type: string
                          minLength: 1
                          maxLength: 1024
                    arch:
                      description: "The image's architecture. Default: amd64."
                      type: string
                      enum:
                        - amd64
                        - arm64
                    layout:
                      description: "AB: two system slots, for upgrades in place. Default: AB where the image and the disk allow it."
                      type: string
                      enum:
                        - AB
                        - Plain
                    slotSize:
                      description: "The size of each slot, at the next install. It needs AB. Default: twice the image's, and at least 8Gi."
                      type: string
                    keep:
                      description: Additional folders that upgrades keep. It needs AB. Those of k3s, the logs and /home are always kept.
                      maxItems: 32
                      type: array
                      items:
                        type: string
                        maxLength: 200
                        pattern: ^(\/[\w.-]+)+\/?$
                    disk:
                      description: "Which disk to write. All hints must match. Default: the only fixed disk."
                      type: object
                      x-kubernetes-map-type: atomic
                      properties:
                        path:
                          description: Its name in the installer, such as /dev/nvme0n1. It can change from boot to boot.
                          type: string
                          pattern: ^\/dev\/[a-z][a-z0-9]*$
                        serial:
                          description: Its serial number.
                          type: string
                          minLength: 1
                          maxLength: 128
                        wwn:
                          description: Its World Wide Name.
                          type: string
                          minLength: 1
                          maxLength: 128
                        model:
                          description: Its model, as "pxelet describe machine" shows it.
                          type: string
                          minLength: 1
                          maxLength: 128
                        minSize:
                          description: The minimum size, such as 100GB or 64Gi.
                          type: string
                        maxSize:
                          description: The maximum size.
                          type: string
                        rotational:
                          description: "True: a spinning disk. False: a solid-state one."
                          type: boolean
                    files:
                      description: Files and links to write into the image, by their paths.
                      type: object
                      maxProperties: 256
                      additionalProperties:
                        type: object
                        properties:
                          content:
                            description: A Liquid template.
                            type: string
                          link:
                            description: "In place of content: the path that a symbolic link leads to."
                            type: string
                            maxLength: 1024
                          mode:
                            description: 'Its permissions, in quotes. Default: "0644".'
                            type: string
                            pattern: ^[0-7]{3,4}$
                      nullable: true
                    sshKeys:
                      description: Public keys that may log in as root.
                      maxItems: 64
                      type: array
                      items:
                        type: string
                        maxLength: 4096
                        pattern: ^(.* )?(ssh|ecdsa|sk)-\S+ +AAAA\S+( .*)?$
                    cloudInit:
                      description: A Liquid template of user-data, for the image's cloud-init.
                      type: string
                assets:
                  description: Additional files or folders, served at {{ urls.assets.KEY }}.
                  type: object
                  maxProperties: 64
                  additionalProperties:
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-validations:
                      - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                        message: give either a path, or a url with its sha256
                    properties:
                      url:
                        description: Where to download it from.
                        type: string
                        maxLength: 2048
                        pattern: ^https?:\/\/\S+$
                      sha256:
                        description: The SHA-256 of the download. Required with url.
                        type: string
                        pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                      path:
                        description: A file or folder in one of the agent's assetDirs.
                        type: string
                        minLength: 1
                        maxLength: 1024
                  nullable: true
                files:
                  description: Liquid templates, rendered per machine and served under {{ urls.base }}.
                  type: object
                  additionalProperties:
                    type: string
                  nullable: true
                vars:
                  description: Values for templates, as {{ vars.KEY }}.
                  type: object
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                secrets:
                  description: Secrets of this namespace that templates may read, as {{ secrets.NAME.KEY }}.
                  maxItems: 32
                  type: array
                  items:
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                k3s:
                  description: Joins the machines to k3s. Each gets a join token, and templates can read {{ k3s.server }} and {{ k3s.token }}.
                  type: object
                  properties:
                    server:
                      description: "The URL of the k3s server. A Liquid template, which may read vars. Default: one of the site's servers."
                      type: string
                      maxLength: 2048
                      pattern: ^https?:\/\/\S+$|\{[{%]
                    binary:
                      description: The k3s binary. Under image it is installed; under boot, {{ urls.k3sInstall }} installs it.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-validations:
                        - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                          message: give either a path, or a url with its sha256
                      properties:
                        url:
                          description: Where to download it from.
                          type: string
                          maxLength: 2048
                          pattern: ^https?:\/\/\S+$
                        sha256:
                          description: The SHA-256 of the download. Required with url.
                          type: string
                          pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                        path:
                          description: A file or folder in one of the agent's assetDirs.
                          type: string
                          minLength: 1
                          maxLength: 1024
                    images:
                      description: Archives of container images, such as k3s's air-gap images.
                      maxItems: 16
                      type: array
                      items:
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-validations:
                          - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                            message: give either a path, or a url with its sha256
                        properties:
                          url:
                            description: Where to download it from.
                            type: string
                            maxLength: 2048
                            pattern: ^https?:\/\/\S+$
                          sha256:
                            description: The SHA-256 of the download. Required with url.
                            type: string
                            pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                          path:
                            description: A file or folder in one of the agent's assetDirs.
                            type: string
                            minLength: 1
                            maxLength: 1024
                    config:
                      description: Additional keys of k3s's config.yaml. Strings are Liquid templates.
                      type: object
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    serverTokenSecret:
                      description: 'The Secret whose key "token" is the server token. Default: a site that founds its cluster makes one.'
                      type: string
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  nullable: true
                agent:
                  description: Runs pxelet on every k3s server, as a part of its system.
                  type: object
                  properties:
                    package:
                      description: 'The file pxelet-agent-*.tar from "npm run package". Default: the version that is running.'
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-validations:
                        - rule: has(self.path) != has(self.url) && has(self.url) == has(self.sha256)
                          message: give either a path, or a url with its sha256
                      properties:
                        url:
                          description: Where to download it from.
                          type: string
                          maxLength: 2048
                          pattern: ^https?:\/\/\S+$
                        sha256:
                          description: The SHA-256 of the download. Required with url.
                          type: string
                          pattern: "^(?:(?:sha|SHA)256[:=-])?([0-9a-fA-F]{64})(?: +\\S+)?$"
                        path:
                          description: A file or folder in one of the agent's assetDirs.
                          type: string
                          minLength: 1
                          maxLength: 1024
                    config:
                      description: Keys of the agent's config. They take effect at once.
                      type: object
                      properties:
                        downloads:
                          description: How assets are fetched by URL, in place of the config file's.
                          type: object
                          properties:
                            window:
                              description: "When downloads may run. Default: any time."
                              type: object
                              required:
                                - start
                                - duration
                              properties:
                                start:
                                  type: string
                                  description: When the window opens, as a cron expression.
                                duration:
                                  description: How long it stays open, such as 3h.
                                  type: string
                                  pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?[dhms]){1,4}$
                                timeZone:
                                  description: "The IANA time zone of start. Default: the node's own."
                                  type: string
                            bytesPerSecond:
                              description: "The rate limit for all downloads together. Default: no limit."
                              type: integer
                              minimum: 1
                network:
                  description: The network of the installed systems. Its strings are templates that may read site and vars.
                  type: object
                  properties:
                    subnet:
                      description: Makes each machine's address static, within this subnet.
                      type: string
                      maxLength: 253
                    router:
                      description: The default gateway of the static addresses.
                      type: string
                      maxLength: 253
                    dns:
                      description: The name servers of the static addresses.
                      maxItems: 8
                      type: array
                      items:
                        type: string
                        maxLength: 253
                    ntp:
                      description: Time servers, for the image's systemd-timesyncd or chrony.
                      maxItems: 8
                      type: array
                      items:
                        type: string
                        maxLength: 253
                    vlan:
                      description: "The tagged VLAN that the address is on. Default: the one that the installer used, if any."
                      type: integer
                      minimum: 1
                      maximum: 4094
                upgrade:
                  description: "Raise it to upgrade the machines to this spec: in place with the layout AB, otherwise by a wipe and reinstall."
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                install:
                  description: Limits and timing of installs and restarts, for the policy Once.
                  type: object
                  properties:
                    timeout:
                      description: "How long an install may take from its first attempt. Default: 1h."
                      type: string
                      pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?[dhms]){1,4}$
                    attempts:
                      description: "How often a machine may get the installer. Default: 1."
                      type: integer
                      minimum: 1
                      maximum: 100
                    window:
                      description: "When reinstalls and restarts may start. Default: any time."
                      type: object
                      required:
                        - start
                        - duration
                      properties:
                        start:
                          type: string
                          description: When the window opens, as a cron expression.
                        duration:
                          description: How long it stays open, such as 3h.
                          type: string
                          pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?[dhms]){1,4}$
                        timeZone:
                          description: "The IANA time zone of start. Default: the node's own."
                          type: string
                    maxUnavailable:
                      description: "How many reinstalls and restarts may run at a time. Default: 1."
                      type: integer
                      minimum: 1
                      maximum: 1000
                    restart:
                      description: "True: drain a machine and restart it into its install. Default: false."
                      type: boolean
                    drain:
                      description: The drain before a restart.
                      type: object
                      properties:
                        timeout:
                          description: "How long its pods may take to leave. Default: 10m."
                          type: string
                          pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?[dhms]){1,4}$
                        force:
                          description: "True: also evict pods that have no controller, which are then lost. Default: false."
                          type: boolean
                      nullable: true
                    shareLogs:
                      description: "True: the hub may ask for logs, and the peers get the end of a failed install's log even if the PXE has Secrets. Default: false."
                      type: boolean
                    joinTimeout:
                      description: "How long an installed machine may take to become a Ready Node, while k3s is up. Default: 15m."
                      type: string
                      pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?[dhms]){1,4}$
                  nullable: true
                repair:
                  description: Power-cycles a machine that has no Ready Node. It never wipes.
                  type: object
                  properties:
                    after:
                      description: "How long to wait before each attempt. Default: 10m."
                      type: string
                      pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?[dhms]){1,4}$
                    attempts:
                      description: "How often to try. Default: 2."
                      type: integer
                      minimum: 1
                      maximum: 10
                autoAdopt:
                  description: 'Adds unknown boxes to machines automatically. Their network needs "unknown: inspect".'
                  type: object
                  required:
                    - max
                  properties:
                    match:
                      description: "Which boxes to adopt. Default: all."
                      type: object
                      properties:
                        vendor:
                          description: Matches a part of the vendor's name, ignoring case.
                          type: string
                          minLength: 1
                          maxLength: 200
                        product:
                          description: Matches a part of the product name, ignoring case.
                          type: string
                          minLength: 1
                          maxLength: 200
                        serials:
                          description: Comma-separated serial numbers, as a template that may read site and vars. Any other box waits for "pxelet confirm".
                          type: string
                          minLength: 1
                          maxLength: 16384
                      nullable: true
                    name:
                      description: "The new machine's name, as a template that may read site, n, mac and vars. Default: {{ site }}-{{ n }}."
                      type: string
                      maxLength: 200
                    address:
                      description: The new machine's address, as a template with the same variables as name.
                      type: string
                      maxLength: 253
                    servers:
                      description: A new machine is a k3s server while the PXE has fewer servers than this.
                      type: integer
                      minimum: 1
                      maximum: 7
                    trustNetwork:
                      description: "True: no box waits for a confirmation, so any that matches may get the server token."
                      type: boolean
                    max:
                      type: integer
                      minimum: 1
                      maximum: 1000
                      description: Adoption stops when the PXE has this many machines.
                    replace:
                      description: "True: if exactly one machine is dead, a new box replaces it."
                      type: boolean
                    overwrite:
                      description: "True: also adopt and wipe boxes whose disks hold a system, unless pxelet installed it."
                      type: boolean
                machines:
                  description: The machines of this PXE.
                  maxItems: 1000
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - name
                  items:
                    type: object
                    required:
                      - name
                      - macs
                    properties:
                      name:
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        description: Its host name, and the name of its Node.
                      macs:
                        minItems: 1
                        maxItems: 16
                        type: array
                        description: The MAC of each NIC that it may boot from.
                        items:
                          type: string
                          pattern: "^\\s*([0-9A-Fa-f]{12}|[0-9A-Fa-f]{1,2}(:[0-9A-Fa-f]{1,2}){5}|[0-9A-Fa-f]{2}([-. ][0-9A-Fa-f]{2}){5}|[0-9A-Fa-f]{4}([-.: ][0-9A-Fa-f]{4}){2}|[0-9A-Fa-f]{6}[-:][0-9A-Fa-f]{6})\\s*$"
                      address:
                        description: 'Its address: static with network.subnet, and reserved on a network with "dhcp: server".'
                        type: string
                        pattern: ^((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])[.]){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])(/([12]?[0-9]|3[0-2]))?$
                      vars:
                        description: Overrides the PXE's vars for this machine.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                      installed:
                        description: "True: the machine is already installed, so pxelet does not wipe it."
                        type: boolean
                      reinstall:
                        description: Raise it to wipe and install the machine again.
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                      restart:
                        description: Raise it to drain and restart the machine once.
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                      power:
                        description: Its power control.
                        type: object
                        required:
                          - address
                        properties:
                          address:
                            type: string
                            maxLength: 512
                            pattern: ^(redfish(\+http)?:\/\/([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(\/[^\s?#]*)?|ipmi:\/\/([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?\/?(\?(cipher=[0-9]{1,2}|boot=bios|privilege=operator)(&(cipher=[0-9]{1,2}|boot=bios|privilege=operator)){0,2})?|wol:\/\/|command:\/\/[\w.-]{1,63}\/[^-\s]\S*)$
                            description: redfish://, redfish+http://, ipmi://, wol:// or command://NAME/ARGUMENT.
                          secret:
                            description: A Secret with the BMC's username and password.
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          fingerprint:
                            description: Trusts the BMC's certificate by its SHA-256, in place of the system's CAs.
                            type: string
                            pattern: ^sha256:([0-9a-fA-F]{2}:?){32}$
                          insecure:
                            description: "True: trusts any certificate."
                            type: boolean
                      localBoot:
                        description: "How an installed machine reaches its disk. Default: auto."
                        type: string
                        enum:
                          - auto
                          - exit
                          - sanboot
                          - no-offer
                      disk:
                        description: Which disk to write. Each hint overrides the same one in image.disk.
                        type: object
                        x-kubernetes-map-type: atomic
                        properties:
                          path:
                            description: Its name in the installer, such as /dev/nvme0n1. It can change from boot to boot.
                            type: string
                            pattern: ^\/dev\/[a-z][a-z0-9]*$
                          serial:
                            description: Its serial number.
                            type: string
                            minLength: 1
                            maxLength: 128
                          wwn:
                            description: Its World Wide Name.
                            type: string
                            minLength: 1
                            maxLength: 128
                          model:
                            description: Its model, as "pxelet describe machine" shows it.
                            type: string
                            minLength: 1
                            maxLength: 128
                          minSize:
                            description: The minimum size, such as 100GB or 64Gi.
                            type: string
                          maxSize:
                            description: The maximum size.
                            type: string
                          rotational:
                            description: "True: a spinning disk. False: a solid-state one."
                            type: boolean
                      role:
                        description: "Its k3s role. Default: agent."
                        type: string
                        enum:
                          - agent
                          - server
                      k3s:
                        description: Keys of k3s's config.yaml, which override k3s.config.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                  nullable: true
                manifests:
                  description: Liquid templates of additional Kubernetes objects. Each may hold several documents.
                  type: array
                  items:
                    type: string
                suspend:
                  description: "True: start no install, apply only PXEMachines, and prune nothing. A deletion still prunes."
                  type: boolean
            status:
              type: object
              description: What the site's agent reports.
              properties:
                observedGeneration:
                  description: The generation that this status describes.
                  type: integer
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  description: Ready, AssetsReady and Synced. For a PXE with k3s servers, also AddressesKept.
                  items:
                    type: object
                    required:
                      - type
                      - status
                      - reason
                      - message
                    properties:
                      type:
                        type: string
                        enum:
                          - Ready
                          - AssetsReady
                          - AddressesKept
                          - Synced
                        description: The type of the condition.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                        description: The status of the condition.
                      reason:
                        type: string
                        description: The reason, as one word.
                      message:
                        type: string
                        description: The reason, as a sentence.
                      observedGeneration:
                        description: The generation that it describes.
                        type: integer
                      lastTransitionTime:
                        description: When its status last changed.
                        type: string
                        format: date-time
                machines:
                  type: object
                  required:
                    - total
                    - pending
                    - installing
                    - installed
                    - failed
                    - ready
                    - booted
                  description: The machines, by phase.
                  properties:
                    total:
                      type: integer
                      description: Machines that are served.
                    pending:
                      type: integer
                      description: Machines that are Pending.
                    installing:
                      type: integer
                      description: Machines that are Installing.
                    installed:
                      type: integer
                      description: Machines that are Installed.
                    failed:
                      type: integer
                      description: Machines that are Failed.
                    ready:
                      type: integer
                      description: Machines that are Ready.
                    booted:
                      type: integer
                      description: Machines that are Booted.
                    halted:
                      type: integer
                      description: "Machines that are halted: their restart was abandoned."
                    unhealthy:
                      type: integer
                      description: Machines that are not Healthy, whatever their phase.
                    upToDate:
                      type: integer
                      description: Machines that are running the system that the PXE names, and in service.
                    outOfDate:
                      type: integer
                      description: Machines that are running another system.
                    foundInstalled:
                      type: integer
                      description: Machines that are installed, but not by pxelet.
                    requested:
                      type: integer
                      description: Machines that are waiting for a wipe or a restart, or in one.
                waiting:
                  description: The first few machines whose request is held back. Those that need a person come first.
                  type: array
                  items:
                    type: object
                    required:
                      - machine
                      - rule
                      - message
                    properties:
                      machine:
                        type: string
                        description: The machine's name.
                      rule:
                        type: string
                        enum:
                          - Plan
                          - Box
                          - Unverified
                          - Data
                          - Quorum
                          - Version
                          - Disk
                          - Halt
                          - Clock
                          - Window
                          - Turn
                          - Stage
                          - Drain
                          - Dead
                          - Power
                        description: The check that holds its request back.
                      message:
                        type: string
                        description: The reason, as a sentence.
                image:
                  type: object
                  description: An image is a PXE's kernel and initrds, or its disk image, with its assets. Its id is the same at every site.
                  properties:
                    wanted:
                      description: The id of the image that the spec names.
                      type: string
                    cached:
                      description: The id of the image that is served.
                      type: string
                    contents:
                      description: What the agent has found in the disk image that the spec names.
                      type: object
                      required:
                        - format
                        - sizeBytes
                        - table
                        - partitions
                        - firmwares
                        - k3s
                      properties:
                        format:
                          type: string
                          description: The file's format, such as qcow2 or raw in xz.
                        sizeBytes:
                          type: integer
                          description: The size of the smallest disk that it fits.
                        table:
                          type: string
                          enum:
                            - gpt
                            - mbr
                          description: The kind of its partition table.
                        partitions:
                          type: array
                          description: Its partitions.
                          items:
                            type: object
                            required:
                              - number
                              - sizeBytes
                            properties:
                              number:
                                type: integer
                                description: Its number.
                              sizeBytes:
                                type: integer
                                description: Its size.
                              content:
                                description: What it holds, such as ext4, vfat or LVM2_member.
                                type: string
                        arch:
                          description: The architecture of its programs or its loaders.
                          type: string
                          enum:
                            - amd64
                            - arm64
                        firmwares:
                          type: array
                          description: The kinds of firmware that can start it.
                          items:
                            type: string
                            enum:
                              - uefi
                              - bios
                        root:
                          description: "The partition that gets the PXE's files. Absent: pxelet can write none."
                          type: integer
                        system:
                          description: The name that its os-release gives.
                          type: string
                        kernel:
                          description: "Its newest kernel. Absent: a box's drivers cannot be checked."
                          type: object
                          required:
                            - version
                            - modules
                          properties:
                            version:
                              type: string
                              description: Its version.
                            modules:
                              type: integer
                              description: How many modules it has, the built-in ones too.
                        noSlots:
                          description: "Why it does not allow the layout AB. Absent: it does."
                          type: string
                        k3s:
                          type: object
                          required:
                            - runs
                          description: Whether pxelet can make it a k3s node.
                          properties:
                            runs:
                              type: string
                              enum:
                                - "True"
                                - "False"
                                - Unknown
                              description: Whether it has all that k3s needs.
                            reason:
                              description: Why not, or why that is unknown.
                              type: string
                assets:
                  type: array
                  description: The assets that are not on site yet.
                  items:
                    type: object
                    required:
                      - field
                      - state
                    properties:
                      field:
                        type: string
                        description: The field that names it.
                      state:
                        type: string
                        enum:
                          - downloading
                          - waiting
                          - failed
                        description: The state of its download.
                      percent:
                        description: The percentage that is downloaded, in steps of 10.
                        type: integer
                      reason:
                        description: Why it waits or failed.
                        type: string
                secrets:
                  description: The Secrets that the spec names. Never their values.
                  type: array
                  items:
                    type: object
                    required:
                      - name
                    properties:
                      name:
                        type: string
                        description: Its name.
                      source:
                        description: "Where the value in use came from. Absent: it is not on site."
                        type: string
                        enum:
                          - site
                          - cluster
                          - hub
                      version:
                        description: "For one from the hub: its resourceVersion there."
                        type: string
                conflicts:
                  type: array
                  description: The fields that two sides changed differently.
                  items:
                    type: object
                    required:
                      - field
                      - peer
                      - siteValue
                      - peerValue
                    properties:
                      field:
                        type: string
                        description: The field that both sides changed.
                      peer:
                        type: string
                        enum:
                          - cluster
                          - hub
                        description: The peer that disagrees with the site.
                      siteValue:
                        type: string
                        description: The site's value as JSON, (absent), or (hidden) for a Secret.
                      peerValue:
                        type: string
                        description: The peer's value, in the same form.
                objects:
                  description: How many objects of this PXE the agent has applied here, or has yet to prune.
                  type: integer
                inventory:
                  type: array
                  description: The applied objects. A peer's copy lists the first 200, and "pxelet get inventory" all.
                  items:
                    type: object
                    required:
                      - apiVersion
                      - kind
                      - name
                    properties:
                      apiVersion:
                        type: string
                        description: The object's API version.
                      kind:
                        type: string
                        description: Its kind.
                      namespace:
                        description: Its namespace.
                        type: string
                      name:
                        type: string
                        description: Its name.
