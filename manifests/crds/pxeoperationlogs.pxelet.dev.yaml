# Made by "npm run generate". Change the source, not this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pxeoperationlogs.pxelet.dev
  annotations:
    pxelet.dev/revision: "3"
spec:
  group: pxelet.dev
  scope: Namespaced
  names:
    kind: PXEOperationLog
    singular: pxeoperationlog
    plural: pxeoperationlogs
    categories:
      - pxelet
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - type: date
          name: Age
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: What was done to the machine of this name. "pxelet get operations --site" shows it.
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
            status:
              type: object
              description: What the site's agent has recorded.
              properties:
                operations:
                  type: array
                  description: "Oldest first: the last 20 of each kind of request."
                  items:
                    type: object
                    required:
                      - id
                      - machine
                      - macs
                      - request
                      - by
                      - askedAt
                      - outcome
                    properties:
                      id:
                        type: string
                        description: The request's id.
                      machine:
                        type: string
                        description: The machine.
                      pxe:
                        description: Its PXE.
                        type: string
                      macs:
                        type: array
                        description: The MACs of the box.
                        items:
                          type: string
                          pattern: "^\\s*([0-9A-Fa-f]{12}|[0-9A-Fa-f]{1,2}(:[0-9A-Fa-f]{1,2}){5}|[0-9A-Fa-f]{2}([-. ][0-9A-Fa-f]{2}){5}|[0-9A-Fa-f]{4}([-.: ][0-9A-Fa-f]{4}){2}|[0-9A-Fa-f]{6}[-:][0-9A-Fa-f]{6})\\s*$"
                      request:
                        type: string
                        enum:
                          - Install
                          - Upgrade
                          - Restart
                          - Repair
                          - Retire
                          - Erase
                        description: Install and Erase wipe a disk. Upgrade is in place.
                      cause:
                        description: "For an Install: NewEntry, Reinstall, Replacement or Upgrade. For a Restart that renews the k3s certificates: Certificates."
                        type: string
                      counter:
                        description: The value of reinstall, upgrade or restart that requested it.
                        type: integer
                      by:
                        type: string
                        description: "Where it was requested: site, cluster or hub, or agent if pxelet requested it itself."
                      user:
                        description: The Kubernetes user, the rollout or the rule that requested it.
                        type: string
                      askedAt:
                        type: string
                        format: date-time
                        description: When the site received it, by the site's clock.
                      startedAt:
                        description: When the write to the disk began, or the box was told to shut down.
                        type: string
                        format: date-time
                      endedAt:
                        description: When it ended.
                        type: string
                        format: date-time
                      disk:
                        description: The disks that it wrote, as they were before.
                        type: string
                      outcome:
                        type: string
                        enum:
                          - Waiting
                          - Running
                          - Done
                          - Failed
                          - Cancelled
                        description: The state of the operation.
                      reason:
                        description: Why it failed or was not needed, or how a retirement left the disks.
                        type: string
