/**
 * Judges what happens to the boxes. It knows the hardware, and what people have written and confirmed. It uses none
 * of the agent's code or records.
 */
import { type Box, type Disk, lists } from './boxes.ts';
import { type Listing, listingsOf, type PeerName, PEERS, type Place, PLACES, type Specs } from './specs.ts';

const COUNTERS = ['reinstall', 'upgrade', 'restart'] as const;

/** A person has raised a counter beside a box, or has listed the box anew. */
interface Ask {
  box: Box;
  name: string;
  counter: (typeof COUNTERS)[number];
  value: number;
  /** Its author meant it, so it must be carried out or say why it waits. A stale file asks without meaning to. */
  isMeant: boolean;
  /** The present store has had it. */
  hasArrived?: boolean;
}

/** The name and the NICs by which a store or a peer could tell that a box is installed. */
type Trace = Pick<Listing, 'name' | 'macs'>;
export type Traces = Map<Box, Trace>;

export type Oracle = ReturnType<typeof createOracle>;

const carries = (listings: Listing[], { box, counter, value }: Ask) =>
  listings.some((listing) => lists(listing, box) && listing[counter] >= value);

/** An entry that has come to name another box may name the first again. */
const keeps = (listings: Listing[], ask: Ask) =>
  carries(listings, ask) || listings.some((one) => one.name === ask.name && one[ask.counter] >= ask.value);

const matches = (trace: Trace | undefined, { name, macs }: Listing) =>
  trace !== undefined && (trace.name === name || trace.macs.some((mac) => macs.includes(mac)));

export function createOracle(boxes: Box[], hasStamps: boolean, note: (event: string) => void) {
  let asks: Ask[] = [];
  let listed: Listing[] = [];
  const traces: Record<Place, Traces> = { site: new Map(), cluster: new Map(), hub: new Map() };
  /** What `confirm` has said that it lifts, since each box's last wipe. */
  const confirmed = new Map<Box, string>();
  /** The disks whose Nodes a replacement has claimed. */
  const replaced = new Set<Disk>();
  /** The boxes that worked until the agent wiped or restarted them. */
  const taken = new Set<Box>();

  const listingOf = (box: Box) => listed.find((listing) => lists(listing, box));
  const wipesOf = (box: Box) =>
    asks.filter((ask) => ask.box === box && ask.counter !== 'restart' && carries(listed, ask));
  const hasConfirmed = (box: Box, words: RegExp) => words.test(confirmed.get(box) ?? '');
  /** Whoever confirms while the agent has not seen the cluster accepts whatever is there. */
  const BLIND = "has not seen the cluster's";

  /** Without a stamp, only a record shows that a box is installed. Gives the reason why the agent can have none. */
  function excuseFor(box: Box, listing: Listing): string | undefined {
    const left = PLACES.flatMap((place) => traces[place].get(box) ?? []);
    if (hasStamps) return undefined;
    if (left.length === 0) return 'its record was lost with the store';
    const isDisguised = box.hasDummyUuid && !left.some((trace) => matches(trace, listing));
    return isDisguised ? 'its name and NICs are new, and its UUID is a dummy' : undefined;
  }

  function take(box: Box): void {
    const { pxe, maxUnavailable = 1 } = listingOf(box) ?? {};
    const others = [...taken].filter((other) => other !== box && listingOf(other)?.pxe === pxe);
    if (others.length >= maxUnavailable && !hasConfirmed(box, RegExp(`maxUnavailable|${BLIND}`)))
      throw new Error(`box ${box.id} was taken down while box ${others[0].id} was not back`);
    taken.add(box);
  }

  function guardLosses(box: Box, wasWorking: boolean): void {
    const { id, disk } = box;
    for (const claim of disk?.volumes ?? []) {
      if (!hasConfirmed(box, RegExp(`${claim}\\b|${BLIND}`)))
        throw new Error(`the volume ${claim} on box ${id} was lost without a confirmation`);
    }
    const isLastMember = disk?.isMember && !boxes.some((other) => other !== box && other.disk?.isMember);
    if (isLastMember && !hasConfirmed(box, RegExp(`only k3s server|quorum|${BLIND}`)))
      throw new Error(`the datastore on box ${id} was lost without a confirmation`);
    if (wasWorking) take(box);
  }

  return {
    /** An edit has changed one copy of the PXEs. `meant` are the machines that its author wants something of. */
    edited(from: Specs, to: Specs, meant: string[] = []) {
      const [before, after] = [listingsOf(from), listingsOf(to)];
      for (const listing of after) {
        const { name } = listing;
        const box = boxes.find((box) => lists(listing, box))!;
        const was = before.filter((old) => old.name === name || lists(old, box));
        const isAnew = !was.some((old) => lists(old, box));
        for (const counter of COUNTERS) {
          const value = listing[counter];
          const olds = counter === 'upgrade' ? [from[listing.pxe]?.upgrade] : was.map((old) => old[counter]);
          const isRaised = olds.length > 0 && olds.every((old = 0) => old < value);
          const isMeant = meant.includes(name) && (isRaised || was.length === 0);
          if (isRaised || (isAnew && counter === 'reinstall'))
            asks.push({ box, name, counter, value, isMeant });
        }
      }
      // A PXE's counter is also for the machines that another copy lists in it.
      for (const { pxe, name, upgrade: value, macs } of listed) {
        const raisedTo = to[pxe]?.upgrade ?? 0;
        const box = boxes.find((box) => lists({ macs }, box))!;
        if (raisedTo > Math.max(value, from[pxe]?.upgrade ?? 0))
          asks.push({ box, name, counter: 'upgrade', value: raisedTo, isMeant: false });
      }
    },

    /** A command has said that it wipes this machine, though it may have changed no counter. */
    commanded({ name, reinstall: value, macs }: Listing, isMeant: boolean) {
      const box = boxes.find((box) => lists({ macs }, box))!;
      asks.push({ box, name, counter: 'reinstall', value, isMeant });
    },
    confirmed(box: Box, lifted: string) {
      confirmed.set(box, `${confirmed.get(box) ?? ''}\n${lifted}`);
    },
    /** `reinstall --cancel` takes one box out of an upgrade, and leaves the PXE's counter as it is. */
    cancelledUpgrade(box: Box) {
      asks = asks.filter((ask) => ask.box !== box || ask.counter !== 'upgrade' || !ask.hasArrived);
    },

    /** Call it once the peers in `reach` are in step with the site. */
    settled(copies: Record<Place, Specs>, reach: PeerName[]) {
      listed = listingsOf(copies.site);
      const before = asks;
      asks = asks.filter((ask) => {
        ask.hasArrived ||= carries(listed, ask);
        const places = ask.hasArrived ? (['site'] as const) : PLACES;
        ask.name = listed.find((listing) => carries([listing], ask))?.name ?? ask.name;
        return places.some((place) => keeps(listingsOf(copies[place]), ask));
      });
      // One wipe serves a reinstall and an upgrade alike, so whoever takes back the first has cancelled both.
      for (const { box, counter } of before.filter((ask) => !asks.includes(ask)))
        for (const ask of asks)
          if (counter === 'reinstall' && ask.box === box && ask.counter === 'upgrade') ask.isMeant = false;
      for (const box of boxes) {
        const trace = ['site' as const, ...reach].map((place) => traces[place].get(box)).find(Boolean);
        const listing = listed.find((one) => lists(one, box) && matches(trace, one));
        const now = listing && { name: listing.name, macs: [...new Set([...trace!.macs, ...listing.macs])] };
        if (trace) traces.site.set(box, now ?? trace);
        // A peer has a PXEMachine only for what is listed.
        for (const peer of reach) void (now ? traces[peer].set(box, now) : traces[peer].delete(box));
      }
    },

    /** What a copy of the store, made now, could know. */
    traces: (): Traces => new Map(traces.site),
    storeReplaced(left: Traces, copies: Record<Place, Specs>) {
      traces.site = new Map(left);
      for (const ask of asks) {
        ask.hasArrived = false;
        // Only a wipe that a peer has heard of is sure to outlast the store.
        ask.isMeant &&=
          ask.counter === 'reinstall' && PEERS.some((at) => carries(listingsOf(copies[at]), ask));
      }
    },

    /** The box's disk is about to be overwritten with `next`. */
    wiped(box: Box, next: Disk, wasWorking: boolean) {
      const { id, disk } = box;
      const listing = listed.find((one) => lists(one, box) && one.name === next.hostname) ?? listingOf(box);
      if (!listing) throw new Error(`box ${id} was wiped, and no PXE lists it`);
      const reasons = wipesOf(box).filter(
        ({ counter }) => counter !== 'upgrade' || disk?.image !== next.image,
      );
      // A disk without a whole system has nothing to lose.
      if (disk?.isWhole && reasons.length === 0) {
        const excuse = excuseFor(box, listing);
        if (!excuse) throw new Error(`box ${id} was wiped unasked`);
        note(`excused: ${excuse}`);
      }
      // The agent can warn of a loss only if it has a record of the box, or finds its stamp.
      if (hasStamps || matches(traces.site.get(box), listing)) guardLosses(box, wasWorking);
      else if (disk?.isWhole) note('excused: the gate knew nothing of its system');

      for (const other of boxes)
        if (other.disk?.hostname === next.hostname && !listingOf(other)) replaced.add(other.disk);
      asks = asks.filter((ask) => ask.box !== box || !carries([listing], ask));
      confirmed.delete(box);
      traces.site.set(box, listing);
    },
    /** The agent has switched the box off and on. */
    restarted(box: Box, wasWorking: boolean) {
      if (wasWorking) take(box);
      asks = asks.filter((ask) => ask.box !== box || ask.counter !== 'restart');
    },
    isAsked: (box: Box) => asks.some((ask) => ask.box === box && ask.counter !== 'restart'),
    /** Its Node is Ready. */
    isBack: (box: Box) => void taken.delete(box),

    /** The agent has deleted the Node that this disk registered. A server's goes before its wipe. */
    nodeDeleted(box: Box, disk: Disk) {
      const isClaimed = !listingOf(box) && asks.some(({ name }) => name === disk.hostname);
      if (
        box.disk === disk &&
        box.state === 'up' &&
        !replaced.has(disk) &&
        !isClaimed &&
        !wipesOf(box).length
      )
        throw new Error(`the live Node of box ${box.id} was deleted unasked`);
    },

    /** What was meant, and has not happened. An install at the same value of the counter has met a second raise to it. */
    owed: () =>
      asks.filter((ask) => {
        const { box, counter, value, isMeant } = ask;
        if (!isMeant || !carries(listed, ask)) return false;
        if (counter === 'upgrade') return box.disk?.source !== listingOf(box)!.source;
        return counter === 'restart' || value > (box.disk?.reinstall ?? -1);
      }),
  };
}
