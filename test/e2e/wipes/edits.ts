/** What people change in the PXEs that they see. Each edit is pure, and gives nothing where it does not apply. */
import { BOOT, GRUB } from '../../site/lone-agent.ts';
import { type Box, type Entry, lists } from './oracle.ts';
import { entriesOf, type Spec, type Specs } from './world.ts';

export interface Dice {
  below(limit: number): number;
  pick<T>(items: readonly T[]): T;
}

export interface Context extends Dice {
  boxes: Box[];
  /** A name for a new entry. */
  name(): string;
}

/** `changed` has the PXEs to write, in order. `wants` is the entry whose box its author means to have installed. */
export type Change = { changed: Specs; wants?: Entry } | undefined;

export const spareBoxes = (specs: Specs, boxes: Box[]) =>
  boxes.filter((box) => !entriesOf(specs).some((entry) => lists(entry, box)));

/** Puts each entry's successor in its place, or nothing. */
export function withEntries(specs: Specs, ...pairs: [Entry, Entry?][]): Specs {
  const successors = new Map(pairs.map(([old, next]) => [old, next ?? []]));
  return Object.fromEntries(
    Object.entries(specs)
      .filter(([, { machines = [] }]) => machines.some((entry) => successors.has(entry)))
      .map(([name, spec]) => [
        name,
        { ...spec, machines: spec.machines!.flatMap((entry) => successors.get(entry) ?? entry) },
      ]),
  );
}

const withNew = (specs: Specs, pxe: string, entry: Entry): Specs => ({
  [pxe]: { ...specs[pxe], machines: [...(specs[pxe].machines ?? []), entry] },
});

const raised = (entry: Entry): Entry => ({ ...entry, reinstall: (entry.reinstall ?? 0) + 1 });

export function createEdits({ boxes, below, pick, name }: Context) {
  const ofEntry = (edit: (specs: Specs, entry: Entry, box: Box) => Change) => (specs: Specs) => {
    const entry = pick(entriesOf(specs));
    return (
      entry &&
      edit(
        specs,
        entry,
        boxes.find((box) => lists(entry, box))!,
      )
    );
  };
  const ofPxe =
    (edit: (spec: Spec) => Spec | false) =>
    (specs: Specs): Change => {
      const [pxe, spec] = pick(Object.entries(specs));
      const fields = edit(spec);
      return fields ? { changed: { [pxe]: { ...spec, ...fields } } } : undefined;
    };
  const becomes = (specs: Specs, entry: Entry, next?: Entry) => ({
    changed: withEntries(specs, [entry, next]),
  });

  return {
    add(specs) {
      const box = pick(spareBoxes(specs, boxes));
      const entry = box && { name: name(), macs: [box.nics[below(4) ? 0 : 1]] };
      if (!entry || entriesOf(specs).some((other) => other.name === entry.name)) return undefined;
      // To list a box again is not to ask for another install.
      return {
        changed: withNew(specs, pick(Object.keys(specs)), entry),
        wants: box.disk ? undefined : entry,
      };
    },
    remove: ofEntry((specs, entry) => becomes(specs, entry)),
    rename: ofEntry((specs, entry) => {
      const next = { ...entry, name: name() };
      return entriesOf(specs).some((other) => other.name === next.name)
        ? undefined
        : becomes(specs, entry, next);
    }),
    'change NICs': ofEntry((specs, entry, { nics }) =>
      becomes(specs, entry, { ...entry, macs: [...new Set([pick(nics), pick(nics)])] }),
    ),
    swap: ofEntry((specs, a) => {
      const b = pick(entriesOf(specs).filter((other) => other !== a));
      return b && { changed: withEntries(specs, [a, { ...a, macs: b.macs }], [b, { ...b, macs: a.macs }]) };
    }),
    move: ofEntry((specs, entry) => {
      const from = withEntries(specs, [entry]);
      const other = Object.keys(specs).find(
        (pxe) => !from[pxe] && !specs[pxe].machines?.some(({ name }) => name === entry.name),
      );
      if (!other) return undefined;
      const to = withNew(specs, other, entry);
      return { changed: below(2) ? { ...from, ...to } : { ...to, ...from } };
    }),
    raise: ofEntry((specs, entry) => ({ ...becomes(specs, entry, raised(entry)), wants: raised(entry) })),
    lower: ofEntry((specs, entry) =>
      entry.reinstall ? becomes(specs, entry, { ...entry, reinstall: entry.reinstall - 1 }) : undefined,
    ),
    'new box': ofEntry((specs, entry) => {
      const box = pick(spareBoxes(specs, boxes));
      const next = box && { ...raised(entry), macs: [box.nics[0]] };
      return next && { ...becomes(specs, entry, next), wants: next };
    }),
    'new image': ofPxe(
      ({ policy }) =>
        policy !== 'Always' && {
          boot: { ...BOOT, kernel: { path: pick(['kernel', 'kernel-2']) }, grub: pick([GRUB, undefined]) },
        },
    ),
    policy: ofPxe(({ policy }) =>
      policy === 'Always'
        ? { policy: 'Once', boot: BOOT }
        : { policy: 'Always', boot: { ...BOOT, kernel: { path: 'live' } } },
    ),
    suspend: ofPxe(({ suspend }) => ({ suspend: !suspend })),
    'set a var': ofPxe(() => ({ vars: { a: below(1000) } })),
    'write it again': ofPxe(() => ({})),
  } satisfies Record<string, (specs: Specs) => Change>;
}
