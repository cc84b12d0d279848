# Example rules for Prometheus. They expect the scrape job to be called pxelet.
groups:
  - name: pxelet
    rules:
      - alert: PxeletDown
        expr: up{job="pxelet"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'The agent on {{ $labels.instance }} does not answer. Run "pxelet doctor" there.'
      - alert: PxeletNotServing
        expr: pxelet_ready == 0 or pxelet_networks_unserved > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'Machines may not boot from {{ $labels.instance }}. Run "pxelet doctor" there.'
      - alert: PxeletInstallFailed
        expr: pxelet_machines{phase="Failed"} > 0
        labels: { severity: warning }
        annotations:
          summary: 'An install has failed, which halts reinstalls. See "pxelet get machines".'
      - alert: PxeletMachineUnhealthy
        expr: pxelet_machines_unhealthy > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'A machine has no Ready Node. See "pxelet get machines".'
      - alert: PxeletRestartHalted
        expr: pxelet_machines_halted > 0
        labels: { severity: warning }
        annotations:
          summary: 'A drain or a restart has failed, which halts an upgrade. See "pxelet get machines".'
      - alert: PxeletBootStalled
        expr: pxelet_machines_stalled > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'A boot stopped half-way. The status page gives the likely cause.'
      - alert: PxeletPxeNotReady
        expr: pxelet_pxes{ready="false"} > 0
        # Long enough for a download that waits for its nightly window.
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: 'The newest revision of a PXE is not in effect. See "pxelet get pxes".'
      - alert: PxeletConflict
        expr: pxelet_conflicts > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Two sides changed one field. See "pxelet get conflicts", then "pxelet resolve".'
      - alert: PxeletClusterUnreachable
        expr: pxelet_peer_up{peer="cluster"} == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'The agent has no link to k3s. Machines boot, but cannot join.'
      - alert: PxeletHubUnreachable
        expr: pxelet_peer_up{peer="hub"} == 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: 'The site has had no link to the hub for a day.'
      - alert: PxeletCredentialExpiring
        expr: pxelet_peer_credential_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: 'The credential for the {{ $labels.peer }} ends within a week. Run "pxelet doctor".'
      - alert: PxeletNoAddress
        expr: increase(pxelet_requests_total{protocol="dhcp", outcome="exhausted"}[15m]) > 0
        for: 30m
        labels: { severity: info }
        annotations:
          summary: 'DHCP clients get no address: the range is full, or the network has none.'
      - alert: PxeletDiskAlmostFull
        expr: pxelet_state_free_bytes < 512 * 1024 * 1024
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Less than 512 MiB is free for the store and the assets.'
