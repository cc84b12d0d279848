/**
 * The model. It knows nothing of merging: each edit writes a value of its own, so it is enough to note
 * which values people wrote, and which they had before their eyes when they replaced or deleted them.
 */
import { expect } from 'vitest';
import type { PeerName } from '../../../agent/api/names.ts';
import type { Source } from '../../../agent/site/store/pxes.ts';

export const valuesIn = (thing: unknown): string[] => JSON.stringify(thing ?? null).match(/<\w+ \d+>/g) ?? [];
const countersIn = (thing: unknown) =>
  [...JSON.stringify(thing ?? null).matchAll(/"reinstall":(\d+)/g)].map(([, level]) => Number(level));

export function createLedger() {
  /** The values that nobody has superseded. */
  const standing = new Set<string>();
  /** The values that someone removed, and where. */
  const removed = new Map<string, Source>();
  /** The values that the site has committed at some time. */
  const read = new Set<string>();
  /** The sides of conflicts that a restore has left with the site alone. */
  const homeless = new Map<string, PeerName>();
  const asked = new Set<number>();
  const installed = new Map<string, number>();
  let serial = 0;

  const supersede = (thing: unknown) => valuesIn(thing).forEach((value) => standing.delete(value));

  /** Someone has chosen this, or a restore has brought it back as news. */
  function revive(thing: unknown): void {
    for (const value of valuesIn(thing)) removed.delete(value);
    for (const level of countersIn(thing)) asked.add(level);
  }

  return {
    /** Set while a deletion that met no other edit is the last word. */
    doomedBy: undefined as Source | undefined,
    reinstalls: 0,
    supersede,
    revive,
    newValue: (place: Source) => `<${place} ${++serial}>`,
    newCounter: () => ++serial,
    cancelled: (level: number) => asked.delete(level),
    committed: (thing: unknown) => valuesIn(thing).forEach((value) => read.add(value)),

    edited(place: Source, before: unknown, after: unknown) {
      const [old, now] = [valuesIn(before), valuesIn(after)];
      for (const value of now) if (!old.includes(value)) standing.add(value);
      for (const value of old.filter((value) => !now.includes(value))) {
        standing.delete(value);
        removed.set(value, place);
      }
      for (const level of countersIn(after)) if (!countersIn(before).includes(level)) asked.add(level);
      // A peer holds one value of a field, so a newer edit there takes the place of one that it has lost.
      for (const [value, peer] of homeless)
        if (peer === place && !now.includes(value)) standing.delete(value);
      this.doomedBy = undefined;
    },

    /** Deleting a copy also withdraws the removals that were made on it. */
    deleted(place: Source, seen: unknown) {
      this.edited(place, undefined, undefined);
      supersede(seen);
      for (const [value, where] of removed) if (where === place) removed.delete(value);
    },

    /** `met`: the site has read or written the very copy that comes back, or there is none. */
    restored(peer: PeerName, copy: unknown, met: boolean, ours: unknown) {
      for (const value of standing) {
        if (!value.startsWith(`<${peer}`) || valuesIn([copy, ours]).includes(value)) continue;
        if (read.has(value) && met) homeless.set(value, peer);
        else standing.delete(value);
      }
      for (const [value, where] of removed) if (where === peer) removed.delete(value);
      if (!met) revive(copy);
      if (!met || (this.doomedBy === peer && ours)) this.doomedBy = undefined;
    },

    installerSent(machine: string, level: number) {
      const last = installed.get(machine);
      if (last !== undefined) {
        expect(level, `${machine} is given an installer twice for one request`).toBeGreaterThan(last);
        expect([...asked], `${machine} is given an installer unasked`).toContain(level);
        this.reinstalls++;
      }
      installed.set(machine, level);
    },

    check(spec: unknown, conflicts: unknown) {
      const [inEffect, shown] = [valuesIn(spec), valuesIn(conflicts)];
      const silent = (values: Iterable<string>) => [...values].filter((value) => !shown.includes(value));
      expect(
        silent(standing).filter((value) => !inEffect.includes(value)),
        'lost edits',
      ).toEqual([]);
      expect(
        silent(removed.keys()).filter((value) => inEffect.includes(value)),
        'undone edits',
      ).toEqual([]);
      if (this.doomedBy) expect(spec, 'an undone deletion').toBeUndefined();
      homeless.clear();
    },
  };
}
