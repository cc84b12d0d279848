# Made by "npm run generate". Change the source, not this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pxefleets.pxelet.dev
  annotations:
    pxelet.dev/revision: "3"
spec:
  group: pxelet.dev
  scope: Cluster
  names:
    kind: PXEFleet
    singular: pxefleet
    plural: pxefleets
    categories:
      - pxelet
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - type: integer
          name: Sites
          jsonPath: .status.sites.total
        - type: integer
          name: Silent
          jsonPath: .status.sites.silent
        - type: integer
          name: Conflict
          jsonPath: .status.sites.inConflict
        - type: integer
          name: Failing
          jsonPath: .status.sites.failing
        - type: integer
          name: Machines
          jsonPath: .status.machines.total
        - type: integer
          name: Up-to-date
          jsonPath: .status.machines.upToDate
        - type: date
          name: Age
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: 'The PXEs of one name at all sites. "pxelet hub run" writes it: edit the PXEs instead.'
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
              description: What the sites report, merged.
              properties:
                sites:
                  type: object
                  required:
                    - total
                    - connected
                    - silent
                    - inConflict
                    - failing
                  description: The sites, by state. A silent site is counted by its last report.
                  properties:
                    total:
                      type: integer
                      description: Sites that have this PXE.
                    connected:
                      type: integer
                      description: Sites whose heartbeat arrives.
                    silent:
                      type: integer
                      description: Sites whose heartbeat is overdue.
                    inConflict:
                      type: integer
                      description: Sites at which an edit is in conflict.
                    failing:
                      type: integer
                      description: Sites at which the PXE is not ready, or a machine has failed, has stalled or is unhealthy.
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
                  description: The machines of all sites, by phase.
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
                images:
                  type: array
                  description: The images, the most used first.
                  items:
                    type: object
                    required:
                      - id
                      - wanted
                      - cached
                      - installed
                      - machines
                    properties:
                      id:
                        type: string
                        description: The id of the image.
                      wanted:
                        type: object
                        required:
                          - count
                          - sites
                        description: The sites whose spec names it.
                        properties:
                          count:
                            type: integer
                            description: The number of sites.
                          sites:
                            type: array
                            description: The first 20, by name.
                            items:
                              type: string
                      cached:
                        type: object
                        required:
                          - count
                          - sites
                        description: The sites that serve it.
                        properties:
                          count:
                            type: integer
                            description: The number of sites.
                          sites:
                            type: array
                            description: The first 20, by name.
                            items:
                              type: string
                      installed:
                        type: object
                        required:
                          - count
                          - sites
                        description: The sites that have installed a machine from it.
                        properties:
                          count:
                            type: integer
                            description: The number of sites.
                          sites:
                            type: array
                            description: The first 20, by name.
                            items:
                              type: string
                      machines:
                        type: integer
                        description: The machines that were installed from it.
                systems:
                  description: The systems of spec.image, the most used first.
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
                problems:
                  type: array
                  description: What needs attention, by kind and then by site.
                  items:
                    type: object
                    required:
                      - site
                      - reason
                      - message
                    properties:
                      site:
                        type: string
                        description: The site.
                      reason:
                        type: string
                        enum:
                          - Conflict
                          - Failing
                          - Silent
                        description: The kind of problem.
                      message:
                        type: string
                        description: A description of the problem.
                requests:
                  type: array
                  description: The machines that will be wiped, and then those that are upgraded in place or wait.
                  items:
                    type: object
                    required:
                      - site
                      - machine
                      - armed
                      - message
                    properties:
                      site:
                        type: string
                        description: The site.
                      machine:
                        type: string
                        description: The machine.
                      armed:
                        type: boolean
                        description: True if its next network boot wipes its disk.
                      message:
                        type: string
                        description: The pending wipe, the progress of the upgrade, or why the machine waits.
                duplicateMacs:
                  type: array
                  description: This PXE's MACs that another site lists or has seen too.
                  items:
                    type: object
                    required:
                      - mac
                      - machines
                    properties:
                      mac:
                        type: string
                        description: The MAC.
                      machines:
                        type: array
                        description: The machines that have it, as SITE/NAME.
                        items:
                          type: string
                omitted:
                  type: object
                  required:
                    - images
                    - problems
                    - requests
                    - duplicateMacs
                  description: How many entries each list leaves out.
                  properties:
                    images:
                      type: integer
                      description: Images beyond the first 20.
                    systems:
                      description: Systems beyond the first 20.
                      type: integer
                    problems:
                      type: integer
                      description: Problems beyond the first 100.
                    requests:
                      type: integer
                      description: Requests beyond the first 100.
                    duplicateMacs:
                      type: integer
                      description: MACs beyond the first 50.
