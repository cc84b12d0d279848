/**
 * Says which box may be wiped and which must be. It knows the physical boxes, what each person wrote at the time,
 * and who could have heard of each install. It uses none of the agent's code, records or orders.
 */

export type PeerName = 'cluster' | 'hub';
export type Place = 'site' | PeerName;
export const PEERS = ['cluster', 'hub'] as const;
export const PLACES = ['site', ...PEERS] as const;

export interface Entry {
  name: string;
  macs: string[];
  reinstall?: number;
}

export interface Box {
  id: number;
  nics: string[];
  uuid: string;
  /** Whether other boxes have the same UUID. */
  cheap: boolean;
  /** The install on its disk: its number, the name that its kubelet registers, and whether a replacement took that. */
  disk?: { serial: number; hostname: string; evicted?: boolean };
}

/** A person wrote `counter` beside the MACs of `box`, under `name`. */
interface Request {
  box: Box;
  name: string;
  macs: string[];
  counter: number;
  /**
   * Nobody meant it, but no agent could tell it from a request: a stale file raised a counter, say. It excuses an
   * install only while no install that it stands for is remembered.
   */
  lookalike?: 'raise' | 'entry';
  /** It was made on site, where nothing waits for a peer. */
  onSite?: boolean;
  /** Nobody has taken it back, so it must end in an install or wait with a reason. */
  owed?: boolean;
  /** The present store has not seen its counter rise. */
  unseen?: boolean;
  /** A peer's copy has had it. */
  shared?: boolean;
}

/** What a store or a peer has been able to learn about the install on a box. */
interface Memory {
  serial: number;
  counter: number;
  /** The highest counter that the box was listed with, when that was no request for it. */
  unasked: number;
  name: string;
  nics: string[];
  /** Its entry has come to name another box, and it has had none since. */
  ousted?: boolean;
}

export interface Edit {
  place: Place;
  before: Entry[];
  after: Entry[];
  /** The entry whose box the person wants installed. */
  wants?: Entry;
  /** A choice between the sides of a conflict asks for nothing new, and a rollback never raises a counter. */
  kind?: 'choice' | 'rollback';
}

export type Oracle = ReturnType<typeof createOracle>;

export const lists = ({ macs }: Entry, box: Box) => macs.some((mac) => box.nics.includes(mac));
const counterOf = (entry: Entry) => entry.reinstall ?? 0;
const shares = (a: string[], b: string[]) => a.some((mac) => b.includes(mac));
const carries = (copy: Entry[], { box, counter }: Request) =>
  copy.some((entry) => lists(entry, box) && counterOf(entry) >= counter);
/** Its entry asks no more. Another that has listed the same box all along does not ask in its place. */
function takesBack(before: Entry[], after: Entry[], request: Request): boolean {
  const [were, are] = [before, after].map((copy) => copy.filter((entry) => carries([entry], request)));
  return are.length < were.length && !are.some(({ name }) => name === request.name);
}
/** An entry that has come to name another box may name the first again. */
const parks = (copy: Entry[], { name, counter }: Request) =>
  copy.some((entry) => entry.name === name && counterOf(entry) >= counter);

export function createOracle(boxes: Box[]) {
  let requests: Request[] = [];
  let copies: Record<Place, Entry[]> = { site: [], cluster: [], hub: [] };
  /** Each peer's copy as the site last read it. */
  const lastRead: Record<PeerName, Entry[]> = { cluster: [], hub: [] };
  /** The peers that the present store has yet to read. */
  let unread = new Set<Place>();
  const memories = {
    site: new Map<Box, Memory>(),
    cluster: new Map<Box, Memory>(),
    hub: new Map<Box, Memory>(),
  };

  const requestOf = (entry: Entry, more: Partial<Request>): Request => ({
    box: boxes.find((box) => lists(entry, box))!,
    name: entry.name,
    macs: entry.macs,
    counter: counterOf(entry),
    ...more,
  });

  /** The new entries and raised counters that someone sees who knows only these two versions. */
  function lookalikes(before: Entry[], after: Entry[], onSite = false): Request[] {
    return after.flatMap((entry) => {
      const was = before.filter((old) => old.name === entry.name || shares(old.macs, entry.macs));
      if (was.some((old) => counterOf(old) >= counterOf(entry))) return [];
      return requestOf(entry, { lookalike: was.length ? 'raise' : 'entry', onSite });
    });
  }

  /** A box is known by a NIC or by its name, or else by a UUID of its own once its entry has gone. */
  const recognises = (memory: Memory, { box, name, macs }: Request) =>
    shares(memory.nics, macs) ||
    memory.name === name ||
    (!box.cheap && !memory.ousted && !copies.site.some((entry) => entry.name === memory.name));

  function permits(request: Request): boolean {
    if (!carries(copies.site, request)) return false;
    if (!request.lookalike) return true;
    return (request.onSite ? (['site'] as const) : PLACES).every((place) => {
      const memory = memories[place].get(request.box);
      if (!memory || !recognises(memory, request)) return true;
      return request.counter > Math.max(memory.counter, request.lookalike === 'entry' ? memory.unasked : 0);
    });
  }

  function followEntries(): void {
    for (const [box, memory] of memories.site) {
      if (copies.site.some((entry) => entry.name === memory.name && !lists(entry, box)))
        memories.site.set(box, { ...memory, ousted: true });
    }
    for (const entry of copies.site) {
      const listed = requestOf(entry, {});
      const ofBox = requests.filter(({ box }) => box === listed.box);
      for (const request of ofBox) if (carries([entry], request)) request.name = entry.name;
      const memory = memories.site.get(listed.box);
      if (!memory || !(shares(memory.nics, entry.macs) || memory.name === entry.name)) continue;
      const isAsked = ofBox.some((request) => permits(request) && carries([entry], request));
      memories.site.set(listed.box, {
        ...memory,
        name: entry.name,
        ousted: false,
        nics: [...new Set([...memory.nics, ...entry.macs])],
        unasked: Math.max(memory.unasked, isAsked ? 0 : listed.counter),
      });
    }
  }

  /** The site takes in all that the peer remembers. The peer is told of the machines that are listed, and forgets the rest. */
  function exchange(peer: PeerName): void {
    lastRead[peer] = copies[peer];
    unread.delete(peer);
    for (const [box, theirs] of memories[peer]) {
      if (theirs.serial > (memories.site.get(box)?.serial ?? 0)) memories.site.set(box, theirs);
    }
    followEntries();
    const isListed = ([box, { name, nics }]: [Box, Memory]) =>
      copies.site.some((entry) => lists(entry, box) && (entry.name === name || shares(entry.macs, nics)));
    memories[peer] = new Map([...memories.site].filter(isListed));
  }

  return {
    edited({ place, before, after, wants, kind }: Edit) {
      for (const request of requests) if (takesBack(before, after, request)) request.owed = false;
      const seen = lookalikes(before, after, place === 'site' && kind !== 'choice');
      for (const request of seen) {
        if (kind === 'choice') requests.push({ ...request, lookalike: 'raise' });
        else if (kind !== 'rollback') requests.push(request);
        else if (request.lookalike === 'entry') requests.push({ ...request, counter: 0 });
      }
      // The edits that a peer collects while it is cut off reach the site as one.
      if (place !== 'site' && !kind) requests.push(...lookalikes(lastRead[place], after));
      if (!wants) return;
      const request = requestOf(wants, {});
      // Its author has not heard of a raise to the same value, whose box this entry no longer names.
      for (const other of requests) {
        const isSameRaise = other.name === request.name && other.counter === request.counter;
        if (isSameRaise && other.box !== request.box && !carries(before, other)) other.owed = false;
      }
      // An install that its author had not heard of meets it, and so does a counter that was that high already, here or at a peer.
      const isNews = memories[place].get(request.box)?.serial === request.box.disk?.serial;
      const shows = seen.some(({ box, counter }) => box === request.box && counter === request.counter);
      const isSecond = PEERS.some((peer) => peer !== place && carries(lastRead[peer], request));
      requests.push({ ...request, unseen: unread.has(place), owed: isNews && shows && !isSecond });
    },

    /** `pxelet reinstall` or `confirm` has said that it wipes this entry's box. */
    commanded: (entry: Entry) => void requests.push(requestOf(entry, { owed: true })),

    /** Call it after each step, once the peers in `reach` are in step with the site. */
    settled(now: Record<Place, Entry[]>, reach: PeerName[]) {
      copies = now;
      followEntries();
      for (const peer of [...reach, ...reach]) exchange(peer);
      requests = requests.filter(
        (request) =>
          request.owed ||
          PLACES.some((place) => carries(copies[place], request) || parks(copies[place], request)),
      );
      for (const request of requests) request.shared ||= PEERS.some((peer) => carries(copies[peer], request));
    },

    /** What a copy of the store, made now, would hold. */
    snapshot: () => ({
      memory: new Map(memories.site),
      requests: requests.filter((request) => carries(copies.site, request)),
    }),

    /** The store is now an earlier copy, or empty. With `salvaged`, the records of the last one could be read. */
    storeReplaced(earlier: { memory: Map<Box, Memory>; requests: Request[] } | undefined, salvaged: boolean) {
      if (!salvaged) memories.site = new Map(earlier?.memory);
      unread = new Set(PEERS);
      for (const request of requests) {
        request.onSite = false;
        request.unseen = true;
        if (!PEERS.some((peer) => carries(copies[peer], request))) request.owed = false;
      }
      // What became of these, nobody has heard. And what both peers list reads as new entries.
      const unheard = earlier?.requests.filter(({ shared }) => !shared) ?? [];
      const agreed = lookalikes([], copies.hub).flatMap((request) => {
        const counters = copies.cluster.filter((entry) => lists(entry, request.box)).map(counterOf);
        return counters.map((counter) => ({ ...request, counter: Math.min(counter, request.counter) }));
      });
      requests.push(
        ...agreed,
        ...unheard.map((request) => ({
          ...request,
          owed: false,
          onSite: false,
          lookalike: request.lookalike ?? 'raise',
        })),
      );
    },

    /** The box has been given an installer, as `hostname`. Throws if it should not have been. */
    wiped(box: Box, hostname: string) {
      const reasons = requests.filter((request) => request.box === box && permits(request));
      if (reasons.length === 0) throw new Error(`box ${box.id} was wiped unasked`);
      for (const other of boxes) {
        const isKnownElsewhere =
          !other.cheap && memories.site.has(other) && copies.site.some((entry) => lists(entry, other));
        if (
          other.disk?.hostname === hostname &&
          !isKnownElsewhere &&
          reasons.some(({ counter }) => counter > 0)
        )
          other.disk.evicted = true;
      }

      const entries = copies.site.filter((entry) => lists(entry, box));
      const { macs = [] } = entries.find(({ name }) => name === hostname) ?? {};
      const old = memories.site.get(box);
      box.disk = { serial: (box.disk?.serial ?? 0) + 1, hostname };
      const counter = Math.max(old?.counter ?? 0, ...reasons.map((request) => request.counter));
      memories.site.set(box, {
        serial: box.disk.serial,
        counter,
        unasked: old?.unasked ?? 0,
        name: hostname,
        nics: macs,
      });
      for (const request of requests) if (request.box === box) request.owed = false;
      requests = requests.filter((request) => request.box !== box || !carries(entries, request));
    },

    /** Throws unless the install that registered the Node is gone, or someone has asked to replace it. */
    nodeDeleted(box: Box, disk: NonNullable<Box['disk']>) {
      if (box.disk === disk && !disk.evicted)
        throw new Error(`the live Node of box ${box.id} was deleted unasked`);
    },

    owed: () => requests.filter(({ owed }) => owed),
  };
}
