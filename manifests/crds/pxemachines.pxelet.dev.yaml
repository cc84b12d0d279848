# Made by "npm run generate". Change the source, not this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pxemachines.pxelet.dev
  annotations:
    pxelet.dev/revision: "3"
spec:
  group: pxelet.dev
  scope: Namespaced
  names:
    kind: PXEMachine
    singular: pxemachine
    plural: pxemachines
    shortNames:
      - pxem
    categories:
      - pxelet
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - type: string
          name: PXE
          jsonPath: .spec.pxe
        - type: string
          name: MAC
          jsonPath: .spec.macs[0]
        - type: string
          name: Address
          jsonPath: .spec.address
        - type: string
          name: Phase
          jsonPath: .status.phase
        - type: string
          name: Next boot
          jsonPath: .status.nextBoot
        - type: string
          name: Healthy
          jsonPath: .status.conditions[?(@.type=="Healthy")].status
        - type: string
          name: Last step
          jsonPath: .status.lastStep.message
        - type: string
          name: Waiting
          jsonPath: .status.waiting
          priority: 1
        - type: date
          name: Age
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: "A machine as the agent sees it. The agent writes it: edit the PXE instead."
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
              required:
                - macs
              description: What the machine is, and what it would boot.
              properties:
                pxe:
                  description: The PXE that lists it. A discovered machine has none.
                  type: string
                macs:
                  type: array
                  description: Its MACs.
                  items:
                    type: string
                    pattern: "^\\s*([0-9A-Fa-f]{12}|[0-9A-Fa-f]{1,2}(:[0-9A-Fa-f]{1,2}){5}|[0-9A-Fa-f]{2}([-. ][0-9A-Fa-f]{2}){5}|[0-9A-Fa-f]{4}([-.: ][0-9A-Fa-f]{4}){2}|[0-9A-Fa-f]{6}[-:][0-9A-Fa-f]{6})\\s*$"
                address:
                  description: Its reserved address.
                  type: string
                arch:
                  description: Its architecture.
                  type: string
                uuid:
                  description: The SMBIOS UUID of a discovered machine.
                  type: string
                policy:
                  description: Its PXE's policy.
                  type: string
                image:
                  description: The id of the image that it would boot.
                  type: string
                assets:
                  description: The SHA-256 of each asset, by its field.
                  type: object
                  additionalProperties:
                    type: string
            status:
              type: object
              description: The state of the machine.
              properties:
                phase:
                  type: string
                  enum:
                    - Pending
                    - Installing
                    - Installed
                    - Failed
                    - Ready
                    - Booted
                    - Discovered
                  description: The machine's phase.
                conditions:
                  description: Installed, Healthy and UpToDate.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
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
                          - Installed
                          - Healthy
                          - UpToDate
                        description: The type of the condition.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: The status of the condition.
                      reason:
                        type: string
                        description: The reason, as one word.
                      message:
                        type: string
                        description: The reason, as a sentence.
                system:
                  description: Its systems, once pxelet has installed it.
                  type: object
                  required:
                    - layout
                    - wanted
                  properties:
                    layout:
                      type: string
                      enum:
                        - AB
                        - Plain
                      description: "AB: an upgrade keeps its data. Plain: an upgrade wipes it."
                    reason:
                      description: Why the layout is Plain.
                      type: string
                    current:
                      description: The system that it runs.
                      type: object
                      required:
                        - id
                        - image
                      properties:
                        id:
                          type: string
                          description: "The id of the system: a digest of its image's content, k3s, files, keys and config."
                        image:
                          type: string
                          description: The id of its image.
                    wanted:
                      type: object
                      required:
                        - id
                        - image
                      description: The system that its PXE names.
                      properties:
                        id:
                          type: string
                          description: "The id of the system: a digest of its image's content, k3s, files, keys and config."
                        image:
                          type: string
                          description: The id of its image.
                    previous:
                      description: The system that it can go back to without a transfer.
                      type: object
                      required:
                        - id
                        - image
                      properties:
                        id:
                          type: string
                          description: "The id of the system: a digest of its image's content, k3s, files, keys and config."
                        image:
                          type: string
                          description: The id of its image.
                    unkept:
                      description: The volumes that an upgrade in place would lose.
                      type: array
                      items:
                        type: string
                    freePercent:
                      description: How much of the disk of k3s's data is free, in steps of 10.
                      type: integer
                armed:
                  description: True if its next network boot wipes its disk.
                  type: boolean
                wipe:
                  description: Present while a requested wipe is held back. The field waiting gives the reason.
                  type: object
                  required:
                    - disk
                  properties:
                    disk:
                      type: string
                      description: A description of the disk.
                retirement:
                  description: The id of the requested retirement.
                  type: string
                warnings:
                  description: Problems that need attention, although the machine may be healthy.
                  type: array
                  items:
                    type: object
                    required:
                      - about
                      - message
                    properties:
                      about:
                        type: string
                        enum:
                          - Disk
                          - Clock
                          - Certificates
                          - Silent
                        description: Its disk, its clock, k3s's certificates, or its silent node service.
                      message:
                        type: string
                        description: What is wrong.
                boot:
                  description: What its next network boot does.
                  type: string
                  enum:
                    - install
                    - resume
                    - inspect
                    - live
                    - disk
                nextBoot:
                  description: What its next network boot does, as a sentence.
                  type: string
                waiting:
                  description: Why its request is held back.
                  type: string
                holds:
                  description: Every check that holds its request back.
                  type: array
                  items:
                    type: object
                    required:
                      - rule
                      - message
                      - passing
                    properties:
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
                        description: The check that holds the request back.
                      id:
                        description: Present if "pxelet confirm" can lift the hold. Otherwise the cause must be fixed.
                        type: string
                      message:
                        type: string
                        description: The reason, as a sentence.
                      passing:
                        type: boolean
                        description: True if the hold can end by itself.
                data:
                  description: What a wipe of its disk would lose.
                  type: array
                  items:
                    type: string
                restart:
                  description: The restart in progress.
                  type: object
                  required:
                    - cause
                    - step
                  properties:
                    cause:
                      type: string
                      enum:
                        - Install
                        - Upgrade
                        - Restart
                        - Repair
                        - Retire
                        - Erase
                      description: An install, an upgrade in place, the counter restart, a repair, or "pxelet retire".
                    step:
                      type: string
                      enum:
                        - stage
                        - drain
                        - leave
                        - restart
                        - install
                        - trial
                        - erase
                        - join
                        - uncordon
                        - unlist
                      description: The current step.
                halted:
                  description: Why its restart was abandoned. It must be requested again.
                  type: string
                stall:
                  description: Where its last boot stopped, and the likely cause.
                  type: string
                lastStep:
                  description: The newest step of its timeline.
                  type: object
                  required:
                    - at
                    - kind
                    - message
                  properties:
                    at:
                      type: string
                      format: date-time
                      description: When, by the site's clock.
                    kind:
                      type: string
                      description: The kind of step.
                    message:
                      type: string
                      description: What happened.
                steps:
                  description: The last steps of a boot that has failed or stalled.
                  type: array
                  items:
                    type: object
                    required:
                      - at
                      - kind
                      - message
                    properties:
                      at:
                        type: string
                        format: date-time
                        description: When, by the site's clock.
                      kind:
                        type: string
                        description: The kind of step.
                      message:
                        type: string
                        description: What happened.
                report:
                  description: The end of the log of an install or upgrade that has failed. With Secrets it needs install.shareLogs.
                  type: string
                firstSeen:
                  description: When a discovered machine first asked to boot.
                  type: string
                  format: date-time
                lastSeen:
                  description: When a discovered machine last asked to boot, to the hour.
                  type: string
                  format: date-time
                adoption:
                  description: For a discovered machine that waits for "pxelet confirm".
                  type: object
                  required:
                    - pxe
                    - id
                    - as
                    - reason
                  properties:
                    pxe:
                      type: string
                      description: The PXE that would adopt it.
                    id:
                      type: string
                      description: Identifies the box and the planned entry. A confirmation applies only to this id.
                    as:
                      type: string
                      description: The machine that it would become.
                    disk:
                      description: The disk that its install would write.
                      type: string
                    reason:
                      type: string
                      description: Why it is not adopted automatically.
                    confirmedBy:
                      description: The Kubernetes user who has confirmed it from the hub.
                      type: string
                    confirmed:
                      description: True once someone has confirmed it.
                      type: boolean
                hardware:
                  description: What the installer has reported of its box.
                  type: object
                  required:
                    - vendor
                    - product
                    - serial
                    - uuid
                    - processor
                    - cores
                    - memoryBytes
                    - nics
                    - disks
                  properties:
                    vendor:
                      type: string
                      description: The box's maker.
                    product:
                      type: string
                      description: Its model.
                    serial:
                      type: string
                      description: Its serial number.
                    uuid:
                      type: string
                      description: Its SMBIOS UUID.
                    processor:
                      type: string
                      description: Its processor's name.
                    cores:
                      type: integer
                      description: Its logical processors.
                    memoryBytes:
                      type: integer
                      description: The memory that Linux can use.
                    nics:
                      type: array
                      description: Its network interfaces.
                      items:
                        type: object
                        required:
                          - name
                          - mac
                        properties:
                          name:
                            type: string
                            description: Its name in the installer.
                          mac:
                            type: string
                            description: Its MAC.
                    disks:
                      type: array
                      description: Its disks.
                      items:
                        type: object
                        required:
                          - path
                          - sizeBytes
                          - model
                          - serial
                          - wwn
                          - rotational
                          - removable
                          - contents
                        properties:
                          path:
                            type: string
                            description: Its name in the installer, such as /dev/nvme0n1.
                          sizeBytes:
                            type: integer
                            description: Its size.
                          model:
                            type: string
                            description: Its model.
                          serial:
                            type: string
                            description: Its serial number.
                          wwn:
                            type: string
                            description: Its World Wide Name.
                          rotational:
                            type: boolean
                            description: True for a spinning disk.
                          removable:
                            type: boolean
                            description: True for a USB disk or a card.
                          contents:
                            type: array
                            description: "Its partition table, file systems and stamp. Empty: it is blank."
                            items:
                              type: string
                install:
                  description: The install record, which keeps the disk from being wiped again.
                  type: object
                  required:
                    - uid
                    - macs
                    - hardware
                    - reinstall
                    - phase
                    - attempts
                  properties:
                    uid:
                      type: string
                      description: Distinguishes this record from an earlier, forgotten one of the same name.
                    macs:
                      type: array
                      description: Every MAC that the record matches.
                      items:
                        type: string
                        pattern: "^\\s*([0-9A-Fa-f]{12}|[0-9A-Fa-f]{1,2}(:[0-9A-Fa-f]{1,2}){5}|[0-9A-Fa-f]{2}([-. ][0-9A-Fa-f]{2}){5}|[0-9A-Fa-f]{4}([-.: ][0-9A-Fa-f]{4}){2}|[0-9A-Fa-f]{6}[-:][0-9A-Fa-f]{6})\\s*$"
                    hardware:
                      type: array
                      description: The MACs of the box that holds the install.
                      items:
                        type: string
                        pattern: "^\\s*([0-9A-Fa-f]{12}|[0-9A-Fa-f]{1,2}(:[0-9A-Fa-f]{1,2}){5}|[0-9A-Fa-f]{2}([-. ][0-9A-Fa-f]{2}){5}|[0-9A-Fa-f]{4}([-.: ][0-9A-Fa-f]{4}){2}|[0-9A-Fa-f]{6}[-:][0-9A-Fa-f]{6})\\s*$"
                    reinstall:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                      description: The highest value of reinstall that was acted on.
                    declined:
                      description: The highest value of reinstall that did not apply to this box.
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    upgrade:
                      description: The highest value of upgrade that this install satisfies.
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    serial:
                      description: Counts the installs, since two may have one value of reinstall.
                      type: integer
                    uuid:
                      description: The SMBIOS UUID of the box that holds the install.
                      type: string
                    formerUuids:
                      description: The UUIDs of the box that this one replaced.
                      type: array
                      items:
                        type: string
                    hostname:
                      description: The name that it was installed under, which its Node keeps.
                      type: string
                    role:
                      description: The k3s role that it was installed with.
                      type: string
                      enum:
                        - agent
                        - server
                    founded:
                      description: True if this server founded the cluster, or came after one that did.
                      type: boolean
                    phase:
                      type: string
                      enum:
                        - Installing
                        - Installed
                        - Failed
                        - Ready
                      description: The state of the install.
                    attempts:
                      type: integer
                      description: "How often the installer was delivered. 0: the machine was found installed."
                    startedAt:
                      description: The first attempt, by the site's clock.
                      type: string
                      format: date-time
                    image:
                      description: The id of the image that was installed.
                      type: string
                    content:
                      description: The id of what that image holds, whatever its format.
                      type: string
                    settings:
                      description: The id of the files, keys and k3s config that it was given.
                      type: string
                    layout:
                      description: "How its disk is laid out. Absent: Plain."
                      type: string
                      enum:
                        - AB
                        - Plain
                    layoutReason:
                      description: Why the layout is Plain.
                      type: string
                    kept:
                      description: The folders that it keeps over upgrades, beside the usual ones.
                      type: array
                      items:
                        type: string
                    previous:
                      description: The system before its last upgrade, while its other slot holds that.
                      type: object
                      required:
                        - id
                        - image
                      properties:
                        id:
                          type: string
                          description: "The id of the system: a digest of its image's content, k3s, files, keys and config."
                        image:
                          type: string
                          description: The id of its image.
                    failed:
                      description: Its last attempt at an upgrade in place, if that has failed.
                      type: object
                      required:
                        - attempt
                        - reason
                        - wasTried
                      properties:
                        attempt:
                          type: string
                          description: The value of upgrade, and how often it had been tried before.
                        reason:
                          type: string
                          description: Why it failed.
                        wasTried:
                          type: boolean
                          description: True if it failed in its trial, and false if before.
                    reason:
                      description: Why it failed.
                      type: string
                    notes:
                      description: The installer's notes on optional steps, such as growing the root file system.
                      type: array
                      items:
                        type: string
                    replaced:
                      description: True if it wiped an earlier install on the same box.
                      type: boolean
                    oldNode:
                      description: The UID of the Node that the machine had before.
                      type: string
                box:
                  description: The box that its entry names.
                  type: object
                  required:
                    - macs
                    - ended
                  properties:
                    macs:
                      type: array
                      description: The MACs of its NICs.
                      items:
                        type: string
                        pattern: "^\\s*([0-9A-Fa-f]{12}|[0-9A-Fa-f]{1,2}(:[0-9A-Fa-f]{1,2}){5}|[0-9A-Fa-f]{2}([-. ][0-9A-Fa-f]{2}){5}|[0-9A-Fa-f]{4}([-.: ][0-9A-Fa-f]{4}){2}|[0-9A-Fa-f]{6}[-:][0-9A-Fa-f]{6})\\s*$"
                    node:
                      description: The Node that runs on it.
                      type: object
                      required:
                        - name
                        - uid
                      properties:
                        name:
                          type: string
                          description: Its name.
                        uid:
                          type: string
                          description: Its UID.
                    declined:
                      description: The highest value of reinstall that did not apply to this box.
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    restarted:
                      description: The highest value of restart that was handled.
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    ended:
                      type: array
                      description: The ids of its last requests that are done or cancelled.
                      items:
                        type: string
                order:
                  description: The requested install that has not begun, or the unfinished upgrade in place.
                  type: object
                  required:
                    - macs
                    - reinstall
                    - cause
                  properties:
                    id:
                      description: The request's id.
                      type: string
                    by:
                      description: "Where it was requested: site, cluster or hub."
                      type: string
                    at:
                      description: When the site received it, by the site's clock.
                      type: string
                      format: date-time
                    macs:
                      type: array
                      description: The MACs of the box that it applies to.
                      items:
                        type: string
                        pattern: "^\\s*([0-9A-Fa-f]{12}|[0-9A-Fa-f]{1,2}(:[0-9A-Fa-f]{1,2}){5}|[0-9A-Fa-f]{2}([-. ][0-9A-Fa-f]{2}){5}|[0-9A-Fa-f]{4}([-.: ][0-9A-Fa-f]{4}){2}|[0-9A-Fa-f]{6}[-:][0-9A-Fa-f]{6})\\s*$"
                    reinstall:
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                      description: The value of reinstall that requested it.
                    upgrade:
                      description: The value of upgrade, if an upgrade requested it.
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                    cause:
                      type: string
                      enum:
                        - NewEntry
                        - Reinstall
                        - Replacement
                        - Upgrade
                      description: "Why: a new entry, a raised reinstall, a raised reinstall with new MACs, or a raised upgrade."
