/** The steps that a history is made of, and how every history ends. */
import { join } from 'node:path';
import { expect } from 'vitest';
import type { Config } from '../../../agent/api/config.ts';
import { RESOLVE_ANNOTATION } from '../../../agent/api/names.ts';
import { refOf } from '../../../agent/api/object.ts';
import type { Transport } from '../../../agent/kube/transport.ts';
import { download, FIRMWARE, loadScript, post } from '../../site/firmware.ts';
import { BOOT } from '../../site/lone-agent.ts';
import { type Author, createAuthors } from './authors.ts';
import { type Change, createEdits, type Dice, spareBoxes, withEntries } from './edits.ts';
import { type Box, type Edit, type Entry, lists, type Oracle, PEERS, type Place, PLACES } from './oracle.ts';
import { copyStore, damageStore, loseStore, restoreStore, takeOver } from './store.ts';
import { entriesOf, type Specs, type World } from './world.ts';

export interface Options extends Dice {
  seed: number;
  /** Edits are made on site, and a store is lost only while the peers have all of it. */
  calm: boolean;
  transport: Transport;
  /** Notes something that has happened. The part before a colon is its kind. */
  note(event: string): void;
}

const OUTCOMES = ['done', 'done', 'done', 'done', 'done', 'silence', 'silence', 'failed'];

const show = (specs: Specs) =>
  Object.entries(specs)
    .map(([pxe, { machines = [], policy, suspend }]) => {
      const entries = machines.map(
        ({ name, macs, reinstall = 0 }) => `${name}=${macs.map((mac) => mac.slice(-2))}#${reinstall}`,
      );
      return `${pxe}[${[...entries, policy ?? [], suspend ? 'suspended' : []].flat().join(' ')}]`;
    })
    .join(' ');

export function createHistory(world: World, { seed, calm, transport, note, ...dice }: Options) {
  const { site, boxes, oracle, copies, peers } = world;
  const { below, pick } = dice;
  const names: string[] = [];
  // Nodes belong to the whole API server, which the seeds share.
  const newName = () => names[names.push(`s${seed}-m${names.length}`) - 1];
  const edits = createEdits({
    ...dice,
    boxes,
    name: () => (calm || !names.length || below(5) ? newName() : pick(names)),
  });
  const authors = createAuthors(world, transport);
  const [onSite, stale] = [authors.at('site'), [] as Author[]];

  const listed = () => entriesOf(copies.site);
  const entryOf = (box: Box) => listed().find((entry) => lists(entry, box));
  const statusOf = ({ name }: Entry) =>
    site
      .ask()
      .machines()
      .find(({ metadata }) => metadata.name === name)?.status;

  async function write(author: Author, what: string, change: Change): Promise<void> {
    if (
      !change ||
      !(await world.edit(author.place, () => author.write(change.changed), { wants: change.wants }))
    )
      return;
    note(`${what}: by ${author.label}, which makes ${show(copies[author.place])}`);
  }

  async function edit(what: keyof typeof edits, given?: Author): Promise<void> {
    const author = given ?? (calm ? onSite : below(3) ? authors.at(pick(PLACES)) : pick(stale));
    if (Object.keys(author.sees()).length) await write(author, what, edits[what](author.sees()));
  }

  /** Gives the machines that the command said it wipes, unless it was refused. */
  async function command(what: string, run: Parameters<World['command']>[0], more?: Partial<Edit>) {
    let announced: string[] | undefined;
    await world.edit('site', async () => (announced = await world.command(run)) && world.read('site'), more);
    if (announced) note(`${what}, which makes ${show(copies.site)}`);
    return announced;
  }

  async function demand(what: 'reinstall' | 'replace', { name }: Entry, macs: string[] = []): Promise<void> {
    const run = () =>
      what === 'replace' ? site.ask().replace(name, macs as never) : site.ask().reinstall(name);
    // The command changes one of them, and the oracle would have to guess which.
    if (
      listed().filter((entry) => entry.name === name).length > 1 ||
      !(await command(`${what}: ${name}`, run))
    )
      return;
    const spec = Object.values(copies.site).find(({ machines }) =>
      machines?.some((entry) => entry.name === name),
    )!;
    if (spec.policy !== 'Always') oracle.commanded(listed().find((entry) => entry.name === name)!);
  }

  async function confirm({ name }: Entry): Promise<void> {
    const announced = await command(`confirm: ${name}`, () => site.ask().confirm([name]));
    if (announced?.includes(name)) oracle.commanded(listed().find((entry) => entry.name === name)!);
  }

  async function boot(box: Box, outcome = pick(OUTCOMES)): Promise<void> {
    const mac = pick(below(8) ? (entryOf(box)?.macs ?? box.nics) : box.nics);
    note(`power on: box ${box.id} from ${mac.slice(-2)}, at ${show(copies.site)}`);
    const { booted, done } = await world.boot(box, mac, pick(Object.values(FIRMWARE)));
    note(
      booted.startsWith('kernel')
        ? `installer: ${outcome}`
        : `${booted}: ${(entryOf(box) && statusOf(entryOf(box)!)?.waiting) ?? ''}`,
    );
    if (booted === 'live') return;
    if (booted !== 'disk' && outcome !== 'silence') await post(done.replace(/done$/, outcome));
    if (booted !== 'disk') await world.settle();
    if (booted === 'disk' || outcome === 'done') await world.register(box);
  }

  async function bootAll(): Promise<void> {
    for (const box of boxes.filter(entryOf)) await boot(box);
  }

  /** By `pxelet resolve`, for one field or all, or by the annotation at the peer. */
  async function resolve(take?: Place): Promise<void> {
    const conflict = pick(site.ask().conflicts());
    if (!conflict) return;
    const { pxe, peer, field } = conflict;
    const winner = take ?? pick(['site', peer] as const);
    const losers = PLACES.filter((place) => place !== winner);
    for (const loser of losers)
      oracle.edited({
        place: 'site',
        before: copies[loser][pxe]?.machines ?? [],
        after: copies[winner][pxe].machines ?? [],
        kind: 'choice',
      });
    if (winner === peer && world.reach().includes(peer) && below(2)) {
      note(`resolve by annotation: ${pxe} at the ${peer}`);
      const annotations = { [RESOLVE_ANNOTATION]: '*' };
      await peers[peer].admin.mergePatch(refOf((await peers[peer].get(pxe))!), { metadata: { annotations } });
      await world.settle(async () =>
        expect((await peers[peer].get(pxe))!.metadata.annotations).not.toHaveProperty([RESOLVE_ANNOTATION]),
      );
    } else {
      const which = pick([field, '*']);
      // The oracle has been told of the choice. What the agent makes of it is what is under test.
      await world.command(() => site.ask().resolve(pxe, winner, which));
      note(`resolve: ${pxe} ${which}, taking the ${winner}, which makes ${show(await world.read('site'))}`);
    }
  }

  /** A union may list a box or a name twice, and the operator then removes one entry. */
  async function tidy(): Promise<void> {
    const clashes = (entry: Entry, other: Entry) =>
      other !== entry &&
      (other.name === entry.name || boxes.some((box) => lists(entry, box) && lists(other, box)));
    const twice = listed().filter((entry) => listed().some((other) => clashes(entry, other)));
    const gone: Entry[] = [];
    for (const entry of below(2) ? twice : twice.reverse())
      if (twice.some((other) => !gone.includes(other) && clashes(entry, other))) gone.push(entry);
    if (gone.length)
      await write(onSite, 'tidy', {
        changed: withEntries(copies.site, ...gone.map((entry): [Entry] => [entry])),
      });
  }

  /** Mends both links, and settles every conflict. */
  async function reunite(take?: Place): Promise<void> {
    await world.mend(...(below(2) ? PEERS : PEERS.toReversed()));
    for (let round = 0; site.ask().conflicts().length; round++) {
      expect(round, 'conflicts end').toBeLessThan(30);
      await resolve(take);
      await world.settle();
    }
    await tidy();
    await world.settle();
  }

  /** The boxes boot as soon as the agent is up, and again as each link returns. */
  async function restart(what: string, whileDown: (config: Config) => void, isFault = true): Promise<void> {
    if (calm && isFault) await reunite('site');
    const [truth, config, reach] = [copies.site, site.site().config(), world.reach()];
    await world.cut(...PEERS);
    note(what);
    // An installer that never reports has finished meanwhile.
    for (const box of boxes) await world.register(box);
    await site.restart(() => whileDown(config));
    await world.settle();
    const order = below(2) ? PEERS : PEERS.toReversed();
    for (const peer of !isFault ? reach : calm ? order : order.slice(0, pick([0, 1, 1, 2, 2, 2]))) {
      if (isFault) await bootAll();
      await world.settle();
      note(`mend: ${peer}`);
      await world.mend(peer);
    }
    if (isFault) await bootAll();
    if (!calm || !isFault) return;
    // The operator looks at the conflicts, and puts the PXEs back as they were.
    await world.settle();
    await write(onSite, 'put back', { changed: truth });
    await world.settle();
    await reunite('site');
  }

  const backupFile = join(site.assetDir, 'backup.db');
  let backup: ReturnType<Oracle['snapshot']>;
  function keepBackup(config: Config): void {
    copyStore(config, backupFile);
    backup = oracle.snapshot();
  }
  const backUp = () => restart('restart', keepBackup, false);

  const faults = {
    lose: () =>
      restart('store lost', (config) => {
        loseStore(config);
        oracle.storeReplaced(undefined, false);
      }),
    damage: () =>
      restart('store damaged', (config) => {
        damageStore(config);
        oracle.storeReplaced(undefined, true);
      }),
    restore() {
      const isLost = below(4) > 0;
      return restart(`store restored: the last one is ${isLost ? 'lost' : 'readable'}`, (config) => {
        if (isLost) loseStore(config);
        restoreStore(config, backupFile);
        oracle.storeReplaced(backup, !isLost);
      });
    },
    'take over'() {
      const hasServed = below(3) > 0;
      return restart(`taken over: by a host with ${hasServed ? 'an old' : 'no'} store`, (config) => {
        takeOver(config, hasServed ? backupFile : undefined);
        oracle.storeReplaced(hasServed ? backup : undefined, false);
        world.changeHost();
      });
    },
  };

  async function inTurn(...parts: (() => unknown)[]): Promise<void> {
    for (const part of parts) {
      await part();
      await world.settle();
    }
  }

  type EditName = keyof typeof edits;
  const someEdits = (calmOnes: EditName[], others: EditName[]) =>
    [1, 2].map(() => () => edit(pick(calm ? calmOnes : [...calmOnes, ...others])));
  const withEntry = (step: (entry: Entry) => unknown) => () => listed().length && step(pick(listed()));
  const steps = {
    ...(Object.fromEntries(Object.keys(edits).map((what) => [what, () => edit(what as never)])) as Record<
      keyof typeof edits,
      () => unknown
    >),
    boot: () => boot(pick(boxes)),
    'boot all': bootAll,
    'boot half-way': withEntry(async ({ macs }) => {
      const [kernel] = (await loadScript(site, pick(macs), pick(Object.values(FIRMWARE)))).files;
      if (kernel) await download(site, kernel);
    }),
    reinstall: withEntry((entry) => demand('reinstall', entry)),
    replace: withEntry((entry) => {
      const box = pick(spareBoxes(copies.site, boxes));
      return box && demand('replace', entry, [box.nics[0]]);
    }),
    cancel: withEntry(({ name }) => command(`cancel: ${name}`, () => site.ask().cancelReinstall(name))),
    confirm: withEntry(confirm),
    rollback() {
      const pxe = pick(Object.keys(copies.site));
      const revision = pxe && pick(site.ask().history(pxe)).revision;
      return (
        revision &&
        command(`rollback: ${pxe}`, () => site.ask().rollback(pxe, revision), { kind: 'rollback' })
      );
    },
    async export() {
      stale.push(await authors.exported(pick(PLACES)));
    },
    cut() {
      const peer = pick(PEERS);
      note(`cut: ${peer}`);
      return world.cut(peer);
    },
    mend() {
      const peer = pick(PEERS.filter((peer) => !world.reach().includes(peer)));
      if (peer) note(`mend: ${peer}`);
      return peer && world.mend(peer);
    },
    /** Both ends of a cut link edit. */
    async diverge() {
      const peer = pick(PEERS);
      note(`cut: ${peer}`);
      await world.cut(peer);
      for (const place of [peer, 'site', pick([peer, 'site'] as const)] as const) {
        const kinds = [
          'raise',
          'raise',
          'new box',
          'new box',
          'change NICs',
          'rename',
          'swap',
          'policy',
          'new image',
        ] as const;
        await edit(calm ? 'set a var' : pick(kinds), authors.at(place));
        await world.settle();
        if (place === 'site' && below(2)) await bootAll();
        await world.settle();
      }
      note(`mend: ${peer}`);
      await world.mend(peer);
      if (site.ask().conflicts().length)
        note(
          `conflict: ${site
            .ask()
            .conflicts()
            .map(({ field }) => field)}`,
        );
    },
    resolve: () => resolve(),
    reunite: () => (note('reunite'), reunite()),
    'time passes': () => site.pass(2 * 3_600_000),
    restart: backUp,
    ...faults,
    /** What the backup asks for is carried out or taken back, and then its store returns. */
    async 'outdate a backup'() {
      await inTurn(
        () => edit('add'),
        () => (calm ? steps.reinstall() : edit(pick(['raise', 'new box'] as const))),
        backUp,
      );
      await inTurn(
        () => below(4) && bootAll(),
        ...someEdits(['remove', 'remove', 'rename', 'change NICs'], ['lower', 'new box', 'swap']),
      );
      await pick([faults.restore, faults['take over']])();
    },
    /** The store goes while one peer is behind. */
    async 'leave a peer behind'() {
      await inTurn(steps.cut, ...someEdits(['add'], ['raise', 'new box', 'suspend']), bootAll);
      await inTurn(...someEdits(['remove', 'rename', 'change NICs'], ['swap', 'move', 'write it again']));
      await pick(Object.values(faults))();
    },
  };

  /** Two PXEs, three machines, a backup, and a file and an export that will soon be out of date. */
  async function begin(): Promise<void> {
    const entry = (box: Box) => ({ name: newName(), macs: [box.nics[0]] });
    const spec = (...machines: Entry[]) => ({
      boot: BOOT,
      policy: 'Once',
      install: { maxUnavailable: 5 },
      machines,
    });
    await world.cut(...PEERS);
    await write(onSite, 'begin', {
      changed: { a: spec(entry(boxes[0]), entry(boxes[3])), b: spec(entry(boxes[1])) },
    });
    for (const each of listed()) oracle.commanded(each);
    await world.settle();
    const config = site.site().config();
    const isEarly = below(2) === 0;
    if (!isEarly) for (const box of [boxes[0], pick([boxes[1], boxes[3]])]) await boot(box, 'done');
    await site.restart(() => keepBackup(config));
    await world.mend(...PEERS);
    if (isEarly) await boot(boxes[0], 'done');
    const gitOps = authors.gitOps(pick(PEERS));
    await gitOps.write(gitOps.sees());
    stale.push(gitOps, gitOps, await authors.exported(pick(PLACES)));
  }

  /** Every request that stands is carried out, or waits for a reason whose remedy works. */
  async function end(): Promise<void> {
    note('the end');
    await reunite();
    const plain = Object.entries(copies.site).map(([pxe, spec]) => [
      pxe,
      { ...spec, policy: 'Once', suspend: undefined, boot: BOOT },
    ]);
    await write(onSite, 'resume', { changed: Object.fromEntries(plain) });
    await world.settle();
    // A failure halts the other reinstalls, until the operator has that machine installed again.
    for (const entry of listed())
      if (statusOf(entry)?.install?.phase === 'Failed') await demand('reinstall', entry);
    const installAll = async () => {
      await world.settle();
      for (const box of [...boxes, ...boxes].filter(entryOf)) {
        const mac = pick(entryOf(box)!.macs);
        note(`power on: box ${box.id} from ${mac.slice(-2)}, at ${show(copies.site)}`);
        const { booted, done } = await world.boot(box, mac, FIRMWARE['an iPXE ROM']);
        note(booted === 'disk' ? `disk: ${statusOf(entryOf(box)!)?.waiting ?? ''}` : 'installer: done');
        if (booted !== 'disk') await post(done);
      }
      await world.settle();
    };
    await installAll();

    const owed = new Map(oracle.owed().map((request) => [request.box, request]));
    for (const { box, macs, counter, unseen } of owed.values()) {
      const entry = entryOf(box);
      const waiting = entry && statusOf(entry)?.waiting;
      // A new store cannot tell a raise that was too low from a counter that has been that high all along.
      if (entry && !waiting && !calm && unseen && counter <= (statusOf(entry)?.install?.reinstall ?? -1)) {
        await demand('reinstall', entry);
        continue;
      }
      if (!waiting) throw new Error(`the request for box ${box.id} vanished in silence`);
      note(`waits: ${waiting}`);
      // In a calm history only one thing gives cause for doubt: the entry no longer has a MAC that it asked with.
      if (calm)
        expect(
          entry.macs.filter((mac) => macs.includes(mac)),
          waiting,
        ).toEqual([]);
      await (waiting.includes('pxelet confirm') ? confirm(entry) : demand('reinstall', entry));
    }
    if (oracle.owed().length) await installAll();
    expect(
      oracle.owed().map(({ box }) => box.id),
      'the boxes that the remedy did not install',
    ).toEqual([]);
  }

  return { begin, steps, end, inTurn };
}
