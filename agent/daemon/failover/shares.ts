/**
 * Divides the addresses among a site's agents, so that two agents that are apart never lease the same one. An address
 * belongs to one of 32 parts, by its last bits. Only a part's owner gives it away, so no two stores claim it.
 */
import { type Ipv4, ipv4ToNumber } from '../../lib/ipv4.ts';
import { type FactStore, jsonFact } from '../../site/store/facts.ts';

const PARTS = 32;

/** For each part: its owner's host name, and how often it has changed hands. */
export type Shares = [host: string, moves: number][];

export const sharesOf = (facts: FactStore): Shares => jsonFact<Shares>(facts, 'shares', []);

export interface OwnShare {
  has(address: Ipv4): boolean;
  /** The other hosts that have a share. */
  others(): string[];
  /** Takes in the shares that a joining agent knows. If it has none, it gets half of this agent's. */
  admit(host: string, theirs: Shares): void;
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
    others: () => [...new Set(shares.map(([host]) => host))].filter((host) => host !== self),
    admit(host, theirs) {
      const known: Shares = shares.map((part, at) => {
        const other = theirs[at];
        return other && other[1] > part[1] ? other : part;
      });
      const hasShare = known.some(([owner]) => owner === host);
      // Every second part, so that both agents have addresses in a small range.
      const given = hasShare ? [] : known.filter(([owner]) => owner === self).filter((_, at) => at % 2 === 1);
      save(known.map((part) => (given.includes(part) ? [host, part[1] + 1] : part)));
    },
    takeAbandoned(gone, nowMs, waitMs) {
      goneSinceMs = new Map(gone.map((host) => [host, goneSinceMs.get(host) ?? nowMs]));
      for (const [host, sinceMs] of goneSinceMs)
        if (nowMs - sinceMs > waitMs)
          save(shares.map((part) => (part[0] === host ? [self, part[1] + 1] : part)));
    },
  };
}
