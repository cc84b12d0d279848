/**
 * Divides the addresses among a site's agents, so that two agents that are apart never lease the same one. An address
 * belongs to one of 32 parts, by its last bits. A part gets a new owner only from its owner, or after its owner has
 * stored that it is vacant, so no two stores claim it.
 */
import { type Ipv4, ipv4ToNumber } from '../../lib/ipv4.ts';
import { type FactStore, jsonFact } from '../../site/store/facts.ts';

const PARTS = 32;
/** In the place of a host name, for a part that is changing hands. */
const VACANT = '';

/** For each part: its owner's host name, and how often it has changed hands. */
export type Shares = [host: string, moves: number][];

export const sharesOf = (facts: FactStore): Shares => jsonFact<Shares>(facts, 'shares', []);

export interface OwnShare {
  has(address: Ipv4): boolean;
  /** The other hosts that have a share. */
  others(): string[];
  /** Takes in the shares that a joining agent knows. If it has none, it gets half of this agent's. */
  admit(host: string, theirs: Shares): void;
  /**
   * Moves one part a step towards an agent that has less than a quarter, and less than an even share. Call it only while
   * each other host with a share is among `standbys`, and they have all stored the present shares.
   */
  rebalance(standbys: string[]): void;
  /** Takes over the share of each host that has been `gone` at every call for `waitMs`. */
  takeAbandoned(gone: string[], nowMs: number, waitMs: number): void;
}

/** A host that replaces another of its name gets that one's share. */
export function ownShare(facts: FactStore, self: string): OwnShare {
  const stored = sharesOf(facts);
  let shares: Shares = stored.length > 0 ? stored : Array.from({ length: PARTS }, () => [self, 0]);
  let goneSinceMs = new Map<string, number>();

  function save(next: Shares): void {
    facts.set('shares', JSON.stringify(next));
    shares = next;
  }

  return {
    has: (address) => shares[ipv4ToNumber(address) % PARTS]?.[0] === self,
    others: () =>
      [...new Set(shares.map(([host]) => host))].filter((host) => host !== self && host !== VACANT),
    admit(host, theirs) {
      const known: Shares = shares.map((part, at) => {
        const other = theirs[at];
        // The owner of a vacant part may have given it away without knowing that.
        return other && (other[1] > part[1] || (other[1] === part[1] && part[0] === VACANT)) ? other : part;
      });
      const hasShare = known.some(([owner]) => owner === host);
      // Every second part, so that both agents have addresses in a small range.
      const given = hasShare ? [] : known.filter(([owner]) => owner === self).filter((_, at) => at % 2 === 1);
      save(known.map((part) => (given.includes(part) ? [host, part[1] + 1] : part)));
    },
    rebalance(standbys) {
      const partsOf = (host: string): Shares => shares.filter(([owner]) => owner === host);
      const hosts = [self, ...standbys].sort((a, b) => partsOf(a).length - partsOf(b).length);
      const [poorest = self, richest = self] = [hosts[0], hosts.at(-1)];
      const move = (from: string, to: string): void =>
        save(shares.map((part) => (part === partsOf(from)[0] ? [to, part[1] + 1] : part)));
      if (partsOf(VACANT).length > 0) move(VACANT, poorest);
      else if (partsOf(poorest).length < Math.floor(PARTS / Math.max(4, hosts.length))) move(richest, VACANT);
    },
    takeAbandoned(gone, nowMs, waitMs) {
      goneSinceMs = new Map(gone.map((host) => [host, goneSinceMs.get(host) ?? nowMs]));
      for (const [host, sinceMs] of goneSinceMs)
        if (nowMs - sinceMs > waitMs)
          save(shares.map((part) => (part[0] === host ? [self, part[1] + 1] : part)));
    },
  };
}
