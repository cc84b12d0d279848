# Made by "npm run generate". Change the source, not this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pxerollouts.pxelet.dev
  annotations:
    pxelet.dev/revision: "3"
spec:
  group: pxelet.dev
  scope: Cluster
  names:
    kind: PXERollout
    singular: pxerollout
    plural: pxerollouts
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
          name: Phase
          jsonPath: .status.phase
        - type: integer
          name: Wave
          jsonPath: .status.wave
        - type: integer
          name: Sites
          jsonPath: .status.sites.total
        - type: integer
          name: Done
          jsonPath: .status.sites.done
        - type: integer
          name: Failing
          jsonPath: .status.sites.failing
        - type: integer
          name: Silent
          jsonPath: .status.sites.silent
        - type: string
          name: Revision
          jsonPath: .status.revision
          priority: 1
        - type: string
          name: Status
          jsonPath: .status.message
        - type: date
          name: Age
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: One definition of a PXE for many sites. "pxelet hub run" applies it to them in waves.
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
                - sites
                - template
              description: What the sites get, and in which order.
              properties:
                sites:
                  type: object
                  description: Selects the sites by their namespaces' labels. An empty selector selects nothing.
                  properties:
                    matchLabels:
                      description: Labels that the namespace must have.
                      type: object
                      additionalProperties:
                        type: string
                    matchExpressions:
                      description: Label expressions, as in any Kubernetes selector.
                      type: array
                      items:
                        type: object
                        required:
                          - key
                          - operator
                        properties:
                          key:
                            type: string
                            description: A label.
                          operator:
                            type: string
                            enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            description: How the label is compared.
                          values:
                            description: For In and NotIn.
                            type: array
                            items:
                              type: string
                template:
                  type: object
                  description: A PXE's spec, without machines and upgrade. Its templates see {{ site }}.
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                overrides:
                  description: Changes to the template for some sites, applied in order.
                  maxItems: 32
                  type: array
                  items:
                    type: object
                    required:
                      - sites
                      - spec
                    properties:
                      sites:
                        type: object
                        description: The sites that this override applies to.
                        properties:
                          matchLabels:
                            description: Labels that the namespace must have.
                            type: object
                            additionalProperties:
                              type: string
                          matchExpressions:
                            description: Label expressions, as in any Kubernetes selector.
                            type: array
                            items:
                              type: object
                              required:
                                - key
                                - operator
                              properties:
                                key:
                                  type: string
                                  description: A label.
                                operator:
                                  type: string
                                  enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  description: How the label is compared.
                                values:
                                  description: For In and NotIn.
                                  type: array
                                  items:
                                    type: string
                      spec:
                        type: object
                        description: Part of a PXE spec. Maps merge by key, and any other value replaces the earlier one.
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                upgrade:
                  description: "True: machines are upgraded too, in place with the layout AB, otherwise by a wipe and reinstall. Default: false."
                  type: boolean
                secrets:
                  description: Secrets to copy into the namespace of each site whose PXE names them.
                  maxItems: 32
                  type: array
                  items:
                    type: object
                    required:
                      - namespace
                      - name
                    properties:
                      namespace:
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        description: Its namespace at the hub.
                      name:
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        description: Its name, there and at the sites.
                waves:
                  description: "The waves, in order. Default: one wave with all sites."
                  minItems: 1
                  maxItems: 32
                  type: array
                  items:
                    type: object
                    properties:
                      sites:
                        description: The sites of this wave.
                        type: object
                        properties:
                          matchLabels:
                            description: Labels that the namespace must have.
                            type: object
                            additionalProperties:
                              type: string
                          matchExpressions:
                            description: Label expressions, as in any Kubernetes selector.
                            type: array
                            items:
                              type: object
                              required:
                                - key
                                - operator
                              properties:
                                key:
                                  type: string
                                  description: A label.
                                operator:
                                  type: string
                                  enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  description: How the label is compared.
                                values:
                                  description: For In and NotIn.
                                  type: array
                                  items:
                                    type: string
                      percent:
                        description: The percentage of all sites that this wave and the earlier ones cover.
                        type: integer
                        minimum: 1
                        maximum: 100
                soak:
                  description: How long a wave must be healthy before the next begins.
                  type: string
                  pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?[dhms]){1,4}$
                progressDeadline:
                  description: "How long a site may make no progress before it fails. Closed windows and downloads do not count. Default: 2h."
                  type: string
                  pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?[dhms]){1,4}$
                maxFailures:
                  description: "How many sites may fail before the rollout halts. Default: 0."
                  type: integer
                  minimum: 0
                paused:
                  description: "True: no further site gets the revision. Default: false."
                  type: boolean
            status:
              type: object
              description: The progress of the rollout. "pxelet hub run" keeps no other state.
              properties:
                observedGeneration:
                  type: integer
                  description: The generation that this status describes.
                phase:
                  type: string
                  enum:
                    - Progressing
                    - Paused
                    - Halted
                    - Complete
                    - Undone
                    - Invalid
                  description: The state of the rollout.
                message:
                  type: string
                  description: The state, as a sentence.
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  description: Complete and Halted.
                  items:
                    type: object
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - observedGeneration
                      - lastTransitionTime
                    properties:
                      type:
                        type: string
                        enum:
                          - Complete
                          - Halted
                        description: The type of the condition.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                        description: The status of the condition.
                      reason:
                        type: string
                        description: The phase.
                      message:
                        type: string
                        description: The message.
                      observedGeneration:
                        type: integer
                        description: The generation that it describes.
                      lastTransitionTime:
                        type: string
                        format: date-time
                        description: When its status last changed.
                revision:
                  type: string
                  description: The digest of the template, the overrides and upgrade.
                upgrades:
                  type: boolean
                  description: Whether this revision has upgrade set.
                upgrade:
                  type: integer
                  description: The value of the PXEs' counter upgrade for this revision. A site that has used it gets a higher one.
                wave:
                  type: integer
                  description: The last wave that has begun, counted from 1.
                healthySince:
                  description: When that wave began to soak.
                  type: string
                  format: date-time
                halted:
                  description: Why it has halted. A new revision or "hub rollout resume" clears it.
                  type: string
                completed:
                  description: This revision, once it is complete.
                  x-kubernetes-preserve-unknown-fields: true
                passed:
                  description: This revision, while only silent sites keep it from being complete.
                  x-kubernetes-preserve-unknown-fields: true
                previous:
                  description: The last revision before it that was complete or had passed.
                  x-kubernetes-preserve-unknown-fields: true
                abandoned:
                  description: The revisions that were replaced before they had passed.
                  type: array
                  items:
                    type: string
                undone:
                  description: The revisions that "hub rollout undo" takes back from the sites.
                  type: array
                  items:
                    type: string
                stalls:
                  description: The timers of progressDeadline, for up to 500 sites.
                  type: array
                  items:
                    type: object
                    required:
                      - site
                      - reached
                      - spentMs
                    properties:
                      site:
                        type: string
                        description: The site.
                      reached:
                        type: integer
                        description: The site's furthest progress. A higher value resets the timer.
                      spentMs:
                        type: integer
                        description: How long the timer had run when it last stopped.
                      since:
                        description: When the timer last started. Absent while it is stopped.
                        type: string
                        format: date-time
                      cause:
                        description: What the site waits for, once its deadline has passed, or why its upgrade has failed.
                        type: string
                sites:
                  type: object
                  required:
                    - total
                    - done
                    - updating
                    - failing
                    - silent
                    - waiting
                    - leftOut
                  description: The selected sites.
                  properties:
                    total:
                      type: integer
                      description: The number of sites.
                    done:
                      type: integer
                      description: Sites that serve the revision, with every machine healthy on it.
                    updating:
                      type: integer
                      description: Sites that are being updated.
                    failing:
                      type: integer
                      description: Sites that have the revision and report a problem.
                    outOfDate:
                      description: Sites that have the revision, and machines that it cannot upgrade.
                      type: integer
                    silent:
                      type: integer
                      description: Sites whose heartbeat is overdue.
                    waiting:
                      type: integer
                      description: Sites that wait for their wave.
                    leftOut:
                      type: integer
                      description: Sites that cannot be given the revision.
                waves:
                  type: array
                  description: The sites of each wave.
                  items:
                    type: object
                    required:
                      - total
                      - done
                      - updating
                      - failing
                      - silent
                      - waiting
                      - leftOut
                    properties:
                      total:
                        type: integer
                        description: The number of sites.
                      done:
                        type: integer
                        description: Sites that serve the revision, with every machine healthy on it.
                      updating:
                        type: integer
                        description: Sites that are being updated.
                      failing:
                        type: integer
                        description: Sites that have the revision and report a problem.
                      outOfDate:
                        description: Sites that have the revision, and machines that it cannot upgrade.
                        type: integer
                      silent:
                        type: integer
                        description: Sites whose heartbeat is overdue.
                      waiting:
                        type: integer
                        description: Sites that wait for their wave.
                      leftOut:
                        type: integer
                        description: Sites that cannot be given the revision.
                machines:
                  description: The machines of the selected sites.
                  type: object
                  required:
                    - total
                    - upToDate
                    - upgrading
                    - inPlace
                  properties:
                    total:
                      type: integer
                      description: The number of machines.
                    upToDate:
                      type: integer
                      description: Machines whose site has the revision, and whose condition UpToDate is true.
                    upgrading:
                      type: integer
                      description: Machines that are staging a system, or are out of service for its trial.
                    inPlace:
                      type: integer
                      description: Machines that keep their data in an upgrade.
                systems:
                  description: The 20 most used systems of those machines.
                  type: array
                  items:
                    type: object
                    required:
                      - id
                      - image
                      - current
                      - wanted
                      - previous
                    properties:
                      id:
                        type: string
                        description: The id of the system.
                      image:
                        type: string
                        description: The id of its image.
                      current:
                        type: integer
                        description: The machines that run it.
                      wanted:
                        type: integer
                        description: The machines whose PXE names it.
                      previous:
                        type: integer
                        description: The machines that have it in their spare slot, from before an upgrade.
                notices:
                  type: array
                  description: The first 100 sites that fail, are out of date, are left out, are updating or are silent.
                  items:
                    type: object
                    required:
                      - site
                      - state
                      - message
                    properties:
                      site:
                        type: string
                        description: The site.
                      state:
                        type: string
                        enum:
                          - failing
                          - outOfDate
                          - leftOut
                          - updating
                          - silent
                          - waiting
                          - done
                        description: The state of the site.
                      message:
                        type: string
                        description: The reason.
