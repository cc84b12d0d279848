/** The core on the site's store, with all that a boot needs beside it: tickets, the timeline, stalls and discovery. */
import { randomBytes } from 'node:crypto';
import { describeBox, type Hardware } from '../../api/hardware.ts';
import type { MachineSpec } from '../../api/machine.ts';
import type { Clock } from '../../lib/clock.ts';
import { union } from '../../lib/collections.ts';
import { createEmitter, type Emitter } from '../../lib/emitter.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import type { Mac } from '../../lib/mac.ts';
import { type BootClients, createBootClients } from '../boxes/boot-clients.ts';
import { createDiscovery, type Discovery } from '../boxes/discovery.ts';
import { boxesWith, seatOf, twinOf, withUuid } from '../boxes/identity.ts';
import type { ActiveMachine, MachineIndex } from '../boxes/machine-index.ts';
import { nodeOf } from '../boxes/nodes.ts';
import { createStalls, type Stalls } from '../boxes/stalls.ts';
import { createTimeline, headline, type Timeline } from '../boxes/timeline.ts';
import { type AgentKeys, createAgentKeys } from '../installer/agent-keys.ts';
import type { MachineFacts, NetworkFacts } from '../plan/render/facts.ts';
import { type BootstrapToken, formatJoinToken } from '../plan/render/join-token.ts';
import type { Fences } from '../requests/fences.ts';
import type { Box, WipeRequest } from '../store/ledger.ts';
import type { Store } from '../store/store.ts';
import { type Core, createCore } from './core.ts';
import { decide, type Decision, pendingWipe, phaseOf } from './decision.ts';
import { createDeliveries, type Deliveries } from './deliveries.ts';
import { findingOf } from './gate.ts';
import { createHandovers } from './handovers.ts';
import { watchIndirectChanges } from './indirect-changes.ts';
import { createNodeServices, type NodeServices } from './node-service.ts';
import { joinFactsOf } from './servers.ts';
import { deriveKeys, type Keys, redeem, seedOf, type Ticket, ticketFor, upgradeTicket } from './tickets.ts';

export interface Machines extends Core {
  index(): MachineIndex;
  decide(active: ActiveMachine): Decision;
  /** What the installer has found against the machine's install, under its present plan. */
  foundBy(active: ActiveMachine): WipeRequest['found'];
  fences: Fences;
  /** The first is the one that new stamps get. */
  siteIds: [string, ...string[]];

  /** The ticket under which the machine may fetch its image now, if it may. */
  ticketFor(active: ActiveMachine, decision: Decision): Ticket | undefined;
  /** The ticket that a URL's name and token stand for. */
  redeem(name: string, token: string): Ticket | undefined;
  upgradeTicket(box: Box): Ticket | undefined;
  /** The keys that the machine's files are rendered with. */
  keysOf(active: ActiveMachine): Keys;
  facts(active: ActiveMachine, keys: Keys, network: NetworkFacts): MachineFacts;
  /** The tokens that the cluster must know: for the machine's next install, and for the one that it has. */
  joinTokens(active: ActiveMachine): BootstrapToken[];
  deliveries: Deliveries;
  services: NodeServices;
  agentKeys: AgentKeys;

  sawHardware(macs: readonly Mac[], hardware: Hardware): void;
  /** Notes the SMBIOS UUID of the box that a listed MAC has asked from. */
  sawBox(mac: Mac, uuid: string | undefined): void;
  sawNetboot(machine: string, what: string): void;
  /** Takes over from a peer that an unknown box was inspected and sent to its own system. */
  spare(box: MachineSpec, hardware: Hardware): void;

  timeline: Timeline;
  stalls: Stalls;
  clients: BootClients;
  discovery: Discovery;
  /** Fires when the discovered machines have changed. */
  onDiscovery: Emitter<void>['on'];
  /** Fires for a machine whose status has changed because of another box, the cluster or the clock. */
  onWaitChange: Emitter<string>['on'];
}

interface Parts {
  store: Store;
  fences: Fences;
  clock: Clock;
  log: Log;
  hasCluster: boolean;
  siteIds: Machines['siteIds'];
  holdsLease?: () => boolean;
}

export function createMachines(parts: Parts): Machines {
  const { store, fences, clock, log, hasCluster, siteIds, holdsLease } = parts;
  const siteKey = store.facts.get('siteKey') ?? randomBytes(32).toString('hex');
  store.facts.set('siteKey', siteKey);

  /** True while the last tick could not write to the store. */
  let unwritten = false;
  const timeline = createTimeline(store, clock, log);
  const core = createCore({
    ...{ ledger: store, fences, clock, hasCluster, holdsLease },
    note: (...step) => timeline.add(...step),
    hasBooted: (name) => store.deliveries.hasBooted(name),
    sourceOf: (pxe) => store.pxes.sourceOf(pxe) ?? 'site',
    isWritable: () => !unwritten && !store.readOnly,
  });
  const { view } = core;
  const context = { store, view, siteKey };
  const stalls = createStalls(store.facts, clock, timeline);
  const discovery = createDiscovery(store.discovered, clock);
  const discoveries = createEmitter();
  const handovers = createHandovers(store, core, timeline);

  /** The UUIDs that boxes have shown in DHCP. They are written once a second, so that a storm of boots costs one commit. */
  const sightings = new Map<Mac, string>();
  function writeSightings(): void {
    for (const [mac, uuid] of sightings)
      for (const box of boxesWith(store, [mac])) store.boxes.put(withUuid(box, uuid));
    store.afterCommit(() => sightings.clear());
  }

  function recording(work: () => void): void {
    try {
      work();
    } catch (error) {
      const message = 'cannot update the install records; no install starts until they are';
      log.error({ error: messageOf(error) }, message);
    }
  }

  const indirectChanges = watchIndirectChanges(core);

  function sawNetboot(machine: string, what: string): void {
    const active = view.index.byName.get(machine);
    if (active) core.notice(seatOf(view, active).box.id, { netboot: { what, atMs: view.runningMs } });
  }
  timeline.onStep(({ machine, kind, message }) => {
    if (/^(offered|loader|script|fetched)$/.test(kind)) sawNetboot(machine, headline(message));
  });

  return {
    ...core,
    fences,
    siteIds,
    index: () => view.index,
    serve(index) {
      for (const { mac, uuid } of discovery.list())
        if (uuid && index.byMac.has(mac)) sightings.set(mac, uuid);
      discovery.remove((mac) => index.byMac.has(mac));
      recording(() => {
        core.serve(index);
        store.transaction(() => (handovers.recover(), writeSightings()));
      });
    },
    tick() {
      stalls.check();
      try {
        core.tick();
        store.transaction(() => {
          writeSightings();
          timeline.flush();
          stalls.flush((name) => view.index.byName.has(name));
          handovers.end();
        });
        const discovered = discovery.flush();
        if (discovered)
          store.hardware.keep((mac) => view.index.byMac.has(mac) || discovery.get(mac) !== undefined);
        unwritten = false;
        if (discovered) discoveries.emit();
        indirectChanges.look();
      } catch (error) {
        unwritten = true;
        throw error;
      }
    },
    decide: (active) => decide(view, seatOf(view, active)),
    foundBy(active) {
      const seat = seatOf(view, active);
      const wipe = pendingWipe(view, seat);
      return wipe && findingOf(seat, wipe);
    },

    ticketFor: (active, decision) => ticketFor(context, active, decision),
    redeem: (name, token) => redeem(context, name, token),
    upgradeTicket: (box) => upgradeTicket(context, box),
    keysOf: (active) => deriveKeys(siteKey, seedOf(context, active)),
    facts(active, { token, join }, network) {
      const seat = seatOf(view, active);
      const { grant } = seat.box.system ?? {};
      return {
        hardware: store.hardware.of(active.machine.macs),
        network,
        token,
        joinToken: formatJoinToken(join, store.facts.get('caHash')),
        join:
          active.plan.spec.k3s && joinFactsOf(view, seat, grant?.token === token ? grant.founds : undefined),
      };
    },
    joinTokens(active) {
      if (!active.plan.spec.k3s || active.machine.role === 'server') return [];
      const seat = seatOf(view, active);
      const [phase, { system }] = [phaseOf(view, seat), seat.box];
      // A diskless machine joins anew at every boot.
      const next = phase === 'Pending' || phase === 'Booted' ? [seedOf(context, active)] : [];
      // k3s falls back on its token when its Node is gone or its certificates have ended.
      const present = system?.seed && !nodeOf(view, seat.box)?.ready ? [system.seed] : [];
      return union(next, present).map((seed) => deriveKeys(siteKey, seed).join);
    },
    deliveries: createDeliveries(context, core, handovers, timeline),
    services: createNodeServices(core, siteKey),
    agentKeys: createAgentKeys(store.facts),

    sawBox(mac, uuid) {
      const [box] = boxesWith(store, [mac]);
      if (!uuid || !box || box.uuid === uuid) return;
      sightings.set(mac, uuid);
      // A doubt must be on record before the box asks for its script.
      if (twinOf(store, { ...box, uuid })) recording(() => store.transaction(writeSightings));
    },
    sawHardware(macs, hardware) {
      const name = macs[0] && view.index.byMac.get(macs[0])?.machine.name;
      if (!store.hardware.save(macs, hardware)) return;
      if (name) timeline.add(name, 'hardware', `reported its hardware: ${describeBox(hardware)}`);
      else discoveries.emit();
    },
    sawNetboot,
    spare({ macs: [mac], uuid, arch }, hardware) {
      if (!mac) return;
      // It may be in the installer now, waiting for this peer to be read.
      if (store.hardware.withNic(mac)) return store.facts.set(`spared.${mac}`, 'yes');
      if (!discovery.get(mac)) discovery.saw({ mac, uuid, arch: arch ?? '-', firmware: '-' }, '-');
      store.hardware.save([mac], hardware);
    },
    stalls,
    clients: createBootClients(clock),
    timeline,
    discovery,
    onDiscovery: discoveries.on,
    onWaitChange: indirectChanges.on,
  };
}
