/** Notices a boot that has stopped half-way, and says in plain words what is likely wrong. */
import type { Clock } from '../../lib/clock.ts';
import type { FactStore } from '../store/facts.ts';
import type { Timeline } from './timeline.ts';

/** The last thing that a machine did, and after which it should do the next. */
export type Progress =
  | { after: 'offer'; proxy: boolean; leasedBy?: string; noAddress?: string }
  | { after: 'loader'; secureBootCapable: boolean; uefi: boolean }
  | { after: 'script' }
  | { after: 'installer' };

/** A refusal is a stall at once, since firmware cannot go on without an offer. */
type Stall = Progress | { after: 'refusal'; why: string };

export interface Stalls {
  expect(machine: string, progress: Progress): void;
  /** DHCP has offered the machine nothing. */
  refuse(machine: string, why: string): void;
  /** What is expected of the machine now. */
  awaited(machine: string): Progress['after'] | undefined;
  /** Adds what DHCP saw next to an offer that is still waiting. */
  amendOffer(machine: string, detail: { leasedBy?: string; noAddress?: string }): void;
  /** The machine moved on, and nothing further is expected of it. */
  clear(machine: string): void;
  check(): void;
  /** Keeps the stalls over a restart. A boot never waits for this write. */
  flush(isServed: (machine: string) => boolean): void;
  /**
   * The machine's stall, until a boot passes that step. A refusal counts only with `needsOffer`, since a machine that is
   * to boot its disk needs no offer.
   */
  of(machine: string, needsOffer?: boolean): string | undefined;
}

/** Firmware retries for about a minute, and a loader takes its own lease before it asks for a script. */
const PATIENCE_MS = { offer: 30_000, loader: 90_000, script: 60_000, installer: 300_000 };
const ORDER = ['refusal', 'offer', 'loader', 'script', 'installer'];

export function explainStall(progress: Stall): string {
  switch (progress.after) {
    case 'refusal':
      return `it ${progress.why}`;
    case 'offer':
      if (progress.noAddress) return `it got no address: ${progress.noAddress}`;
      if (progress.leasedBy) {
        return `it took its lease from ${progress.leasedBy} and never fetched our boot file: another PXE server is probably answering`;
      }
      return progress.proxy
        ? 'it was offered a boot file but asked nobody for an address: it probably gets no lease from the router'
        : 'it was offered a boot file but never followed up: check that no firewall or switch drops DHCP replies, TFTP or HTTP';
    case 'loader':
      // Debian 12's GRUB reads only the lease, never the proxy's offer.
      if (progress.secureBootCapable) {
        return 'it fetched its loader, which never asked for its script: if another DHCP server gives the leases, set its next-server to this agent, because GRUB asks there. Otherwise the loader may be unsigned, or UEFI may be set to a tagged VLAN, which GRUB 2.12 cannot use';
      }
      return progress.uefi
        ? 'it fetched its loader, which never ran: is Secure Boot on? Then it needs spec.boot.grub, PXE rather than HTTP boot, and no VLAN set in UEFI'
        : 'it fetched its loader, which never asked for its script: the loader may not drive this NIC';
    case 'script':
      return 'it fetched its script but never asked for the kernel: look at its console';
    case 'installer':
      return 'it fetched the installer, which never reported: it may have no driver for this NIC. Its console says more';
  }
}

export function createStalls(facts: FactStore, clock: Clock, timeline: Timeline): Stalls {
  const waiting = new Map<string, { progress: Progress; sinceMs: number }>();
  const stalled = new Map(JSON.parse(facts.get('stalls') ?? '[]') as [string, Stall][]);
  return {
    expect(machine, progress) {
      // Firmware that gets nowhere asks again and again. That is no progress.
      const { after } = progress;
      if ((after === 'offer' || after === 'loader') && waiting.get(machine)?.progress.after === after) return;
      if (ORDER.indexOf(after) > ORDER.indexOf(stalled.get(machine)?.after ?? 'installer'))
        stalled.delete(machine);
      waiting.set(machine, { progress, sinceMs: clock.monotonic() });
    },
    refuse: (machine, why) => void stalled.set(machine, { after: 'refusal', why }),
    awaited: (machine) => waiting.get(machine)?.progress.after,
    amendOffer(machine, detail) {
      const entry = waiting.get(machine);
      if (entry?.progress.after === 'offer') entry.progress = { ...entry.progress, ...detail };
    },
    clear(machine) {
      waiting.delete(machine);
      stalled.delete(machine);
    },
    of(machine, needsOffer = true) {
      const stall = stalled.get(machine);
      return stall && (needsOffer || stall.after !== 'refusal') ? explainStall(stall) : undefined;
    },
    flush(isServed) {
      for (const machine of stalled.keys()) if (!isServed(machine)) stalled.delete(machine);
      facts.set('stalls', stalled.size > 0 ? JSON.stringify([...stalled]) : undefined);
    },
    check() {
      for (const [machine, { progress, sinceMs }] of waiting) {
        if (clock.monotonic() - sinceMs < PATIENCE_MS[progress.after]) continue;
        waiting.delete(machine);
        stalled.set(machine, progress);
        timeline.add(machine, 'stalled', explainStall(progress));
      }
    },
  };
}
