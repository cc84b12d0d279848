/** Two copies of one store go different ways, and the one that returns is merged into the other. */
import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { systemClock as clock } from '../../../agent/lib/clock.ts';
import { countEdits } from '../../../agent/site/edits/edit-counts.ts';
import { repeatForget } from '../../../agent/site/edits/returned-boxes.ts';
import { holdingsOf, mergeHoldings } from '../../../agent/site/edits/returned.ts';
import { openConflicts } from '../../../agent/site/merge/conflicts.ts';
import { createFences } from '../../../agent/site/requests/fences.ts';
import { restingCore } from '../../../agent/site/operations/core.ts';
import { storePath } from '../../../agent/site/store/files.ts';
import { migrate } from '../../../agent/site/store/migrations/index.ts';
import { openSnapshot } from '../../../agent/site/store/snapshot.ts';
import { createStore } from '../../../agent/site/store/store.ts';
import { install, post, powerOn } from '../firmware.ts';
import { boxOf, disk, imagePxe, startImageSite } from '../installer/box.ts';
import { machine, macOf, pxe, startSite, type TestSite } from '../lone-agent.ts';

function agentOn(snapshot = Buffer.alloc(0)) {
  const db = openSnapshot(snapshot);
  migrate(db);
  const store = createStore(db, clock);
  countEdits(store, new AbortController().signal);
  const agent = {
    ...store,
    copy: () => agentOn(db.serialize()),
    vars: () => store.pxes.get('nodes')!.spec.vars,
    set: (vars: object, source: 'site' | 'hub' = 'site') =>
      store.pxes.save(
        'nodes',
        { vars: { ...(store.pxes.get('nodes')?.spec.vars as object), ...vars } },
        source,
      ),
    holdings: () => JSON.parse(JSON.stringify(holdingsOf(store))),
    merge: (other: { holdings(): never }) =>
      mergeHoldings({ store, machines: restingCore(store) as never }, other.holdings()),
    conflicts: () => openConflicts(store, ['cluster'], store.pxes.get('nodes')!),
  };
  return agent;
}

function twoAgents() {
  const dead = agentOn();
  dead.set({ a: '0', b: '0' });
  dead.secrets.saveLocal('login', { password: 'first' });
  return [dead, dead.copy()];
}

test('edits of different fields are both kept, and of one field are a conflict', () => {
  const [dead, active] = twoAgents();
  dead.set({ a: 'dead', c: 'dead' });
  active.set({ b: 'active', c: 'active' });
  active.merge(dead);
  expect(active.vars()).toEqual({ a: 'dead', b: 'active', c: 'active' });
  expect(active.conflicts()).toMatchObject([{ path: ['vars', 'c'], ours: 'active', theirs: 'dead' }]);
});

test.each([
  ['only the returned agent', { dead: '1' }, undefined, { dead: '1' }],
  ['only the active agent', undefined, {}, {}],
  ['both, and one by a removal,', {}, { old: '1', active: '1' }, { active: '1' }],
  ['both', { old: '1', dead: '1' }, { old: '1', active: '1' }, { old: '1', dead: '1', active: '1' }],
])('labels that %s changed are kept, when both edit the PXE', (_, ofDead, ofActive, labels) => {
  const dead = agentOn();
  dead.pxes.save('nodes', {}, 'site', { labels: { old: '1' } });
  const active = dead.copy();
  dead.pxes.save('nodes', { vars: { a: '1' } }, 'site', ofDead && { labels: ofDead });
  active.pxes.save('nodes', { vars: { b: '1' } }, 'site', ofActive && { labels: ofActive });
  active.merge(dead);
  expect(active.pxes.get('nodes')!.metadata).toEqual({ labels });
  expect(active.conflicts()).toEqual([]);
});

test('an edit is merged once, however often its store comes', () => {
  const [dead, active] = twoAgents();
  dead.set({ a: 'dead' });
  expect(active.merge(dead)).toEqual(['nodes']);
  active.set({ a: '0' });
  expect([active.merge(dead), active.vars()]).toEqual([[], { a: '0', b: '0' }]);
});

test('a store that is only behind changes nothing, also when the history no longer reaches it', () => {
  const [behind, active] = twoAgents();
  for (let edit = 1; edit <= 60; edit++) active.set({ a: String(edit) });
  active.secrets.delete('login');
  expect([active.merge(behind), active.vars(), active.secrets.names()]).toEqual([
    [],
    { a: '60', b: '0' },
    [],
  ]);
});

test("a peer's edit that has since been taken back does not return", () => {
  const [dead, active] = twoAgents();
  for (const agent of [dead, active]) agent.set({ a: 'hub' }, 'hub');
  active.set({ a: '0' }, 'hub');
  active.merge(dead);
  expect(active.vars()).toEqual({ a: '0', b: '0' });
});

test.each(['none', 'site', 'hub'] as const)(
  'a deletion counts unless there is an edit that it has not seen: %s',
  (source) => {
    const [dead, active] = twoAgents();
    dead.pxes.bury('nodes', {}, 'site');
    if (source !== 'none') active.set({ b: 'active' }, source);
    active.merge(dead);
    expect(active.pxes.get('nodes')!.deleted).toBe(source === 'none');
  },
);

test('a Secret is replaced by a later value, and is in conflict with one that did not know it', () => {
  const [dead, active] = twoAgents();
  const other = active.copy();
  dead.secrets.saveLocal('login', { password: 'dead' });
  other.secrets.saveLocal('login', { password: 'other' });
  for (const agent of [active, other]) agent.merge(dead);
  const stateOf = (agent: typeof active) => [agent.secrets.get('login'), agent.rivals.of('secrets', 'login')];
  expect(stateOf(active)).toEqual([{ password: 'dead' }, []]);
  expect(stateOf(other)).toMatchObject([{ password: 'other' }, [{ theirs: { password: 'dead' } }]]);
  expect(other.secrets.formerValues()).toEqual(['dead', 'first']);
});

test("the deletion of the site's own Secret is carried when it uncovers the hub's", () => {
  const [dead] = twoAgents();
  dead.secrets.saveFromHub('login', { version: '1', data: { password: 'hub' } });
  const [active, other] = [dead.copy(), dead.copy()];
  dead.secrets.delete('login');
  other.secrets.saveLocal('login', { password: 'other' });
  for (const agent of [active, other]) agent.merge(dead);
  expect([active, other].map(({ secrets }) => secrets.get('login')?.password)).toEqual(['hub', 'other']);
  expect(other.rivals.of('secrets', 'login')).toEqual([]);
});

// `site=x` is `pxelet apply`. `hub=x` and `cluster=x` are reads of a new version at that peer.
function play(agent: ReturnType<typeof agentOn>, steps: string) {
  for (const [step, password] of steps.split(' ').map((each) => each.split('='))) {
    const copy = { version: password, data: { password } };
    if (step === 'site') agent.secrets.saveLocal('login', copy.data);
    if (step === 'hub') agent.secrets.saveFromHub('login', copy);
    if (step === 'cluster') agent.secrets.saveFromCluster('login', copy);
    if (step === 'delete') agent.secrets.delete('login');
  }
  return agent;
}

test.each([
  ['site=a', 'delete', 'hub=b', 'b'],
  ['hub=a site=b', 'delete', 'hub=c', 'c'],
  ['hub=a site=b', 'site=c', 'hub=d', 'c'],
  ['hub=a', 'site=b', 'hub=c', 'b'],
  ['hub=a', 'delete', 'hub=b', 'b'],
  ['hub=a', 'delete', '', undefined],
  ['hub=a site=b', 'delete delete', '', undefined],
  ['cluster=a', 'delete', '', undefined],
  ['cluster=a', 'delete', 'cluster=b', 'b'],
  ['cluster=a site=b', 'delete cluster=a', '', 'a'],
])(
  'a Secret with the history "%s", then "%s" on one agent and "%s" on the other, ends as on a single agent',
  (shared, edit, read, password) => {
    const single = play(agentOn(), `${shared} ${edit} ${read}`);
    expect(single.secrets.get('login')?.password).toBe(password);
    for (const role of ['returns', 'is active']) {
      const editor = play(agentOn(), shared);
      const reader = play(editor.copy(), read);
      play(editor, edit);
      const [active, returned] = role === 'returns' ? [reader, editor] : [editor, reader];
      active.merge(returned);
      // A peer's version comes from that peer again.
      if (active === editor) play(active, read);
      expect(
        [active.secrets.get('login'), active.secrets.originOf('login'), active.rivals.of('secrets', 'login')],
        `the editor ${role}`,
      ).toEqual([single.secrets.get('login'), single.secrets.originOf('login'), []]);
    }
  },
);

test("a Secret's deletion is carried past a conflict with the cluster that began meanwhile", () => {
  const [dead, active] = twoAgents();
  play(active, 'cluster=a').merge(play(dead, 'delete'));
  expect(play(active, 'cluster=a').secrets.get('login')).toEqual({ password: 'a' });
});

test("a Secret's deletion is carried if the active agent has the deleted value from a merge", () => {
  const [author, active] = twoAgents();
  active.merge(play(author, 'site=a'));
  active.merge(play(author, 'delete'));
  expect(active.secrets.names()).toEqual([]);
});

test('a conflict outlasts a further merge, and stays settled whichever store has settled it', () => {
  const [first, second] = twoAgents();
  const third = second.copy();
  first.set({ a: 'first' });
  second.set({ a: 'second' });
  second.merge(first);
  third.merge(second);
  expect(third.conflicts()).toMatchObject([{ path: ['vars', 'a'], ours: 'second', theirs: 'first' }]);

  third.rivals.set('pxes', 'nodes', []);
  third.merge(second);
  second.merge(third);
  expect([third.conflicts(), second.conflicts()]).toEqual([[], []]);
});

test("setting a field to the other agent's value settles its conflict for good", () => {
  const [dead, active] = twoAgents();
  dead.set({ a: 'dead' });
  active.set({ a: 'active' });
  active.merge(dead);
  active.set({ a: 'dead' });
  active.set({ a: 'later' });
  expect(active.conflicts()).toEqual([]);
});

test.each(['returns', 'is active'])(
  'a store that has taken back a merged edit %s, and is not overruled',
  (role) => {
    const [author, merger] = twoAgents();
    author.set({ a: '1' });
    const follower = author.copy();
    merger.set({ b: '1' });
    merger.merge(author);
    follower.set({ a: '0' });
    const [active, returned] = role === 'returns' ? [merger, follower] : [follower, merger];
    active.merge(returned);
    expect(active.conflicts().map(({ path, ours, theirs }) => [path, [ours, theirs].sort()])).toEqual([
      [
        ['vars', 'a'],
        ['0', '1'],
      ],
    ]);
  },
);

test("the assets of a peer's edit are kept, and those of a store that is only behind are not", () => {
  const [other, active] = twoAgents();
  const asset = { sha256: 'a'.repeat(64), size: 1, name: 'kernel', folder: false };
  other.assets.add(asset);
  active.merge(other);
  expect(active.assets.holds(asset.sha256)).toBe(false);
  other.set({ a: 'hub' }, 'hub');
  active.merge(other);
  expect(active.assets.holds(asset.sha256)).toBe(true);
});

test.each([
  ['was confirmed without the Lease, the box is not wiped again', true, 'disk'],
  ['never left its agent, the box is installed', undefined, 'kernel'],
] as const)('after a merge of an install that %s', async (_, needsNoLease, booted) => {
  const active = await startSite();
  await active.apply(pxe());
  await post((await powerOn(active, macOf(1))).done);
  await active.ask().reinstall('node-1');
  const [dead, snapshot] = [await startSite(), active.db().serialize()];
  await dead.restart(() => writeFileSync(storePath(dead.stateDir), snapshot));
  await dead.apply(pxe({ machines: [machine(1, { reinstall: 1 })] }));
  expect((await powerOn(dead, macOf(1))).booted).toBe('kernel');
  const { store } = dead.site();
  const [{ system, ...box }] = store.boxes.all();
  const grant = { ...system!.grant!, needsNoLease };
  store.transaction(() => store.boxes.put({ ...box, system: { ...system!, grant } }));

  mergeHoldings(active.site(), JSON.parse(JSON.stringify(holdingsOf(store))));
  expect((await powerOn(active, macOf(1))).booted).toBe(booted);
});

const WITH_CLUSTER = { cluster: { kubeconfig: '/none' } };
const counting = async ({ store, signal }: ReturnType<TestSite['site']>) => countEdits(store, signal);
const mergeInto = async (active: TestSite, returned: TestSite) => {
  const holdings = JSON.parse(JSON.stringify(holdingsOf(returned.site().store)));
  mergeHoldings(active.site(), holdings);
  await repeatForget(active.site(), holdings);
  await active.site().planner.settled();
};
const copyFiles = (from: TestSite, to: TestSite) =>
  cpSync(join(from.stateDir, 'assets'), join(to.stateDir, 'assets'), { recursive: true });

/** A further agent, which goes on from a copy of the first one's store and assets. */
async function standbyOf(active: TestSite, host: string, settings = {}) {
  const [other, snapshot] = [await startSite(settings, counting), active.db().serialize()];
  await other.restart(() => (writeFileSync(storePath(other.stateDir), snapshot), copyFiles(active, other)));
  other.site().store.facts.set('servedBy', `${host}/0`);
  return other;
}

async function installedSite(settings = {}) {
  const active = await startSite(settings, counting);
  for (const peer of ['cluster', 'hub'] as const) active.site().machines.fences.lift(peer);
  await active.apply(pxe());
  await install(active, macOf(1));
  return active;
}

test('a merged reinstall waits though the agent dies before it has opened the request, and a later one does not', async () => {
  const active = await installedSite();
  const returned = await standbyOf(active, 'two');
  await returned.ask().reinstall('node-1');
  const merged = openSnapshot(active.db().serialize());
  const store = createStore(merged, clock);
  mergeHoldings({ store, machines: restingCore(store) as never }, holdingsOf(returned.site().store));
  await active.restart(() => writeFileSync(storePath(active.stateDir), merged.serialize()));
  expect((await powerOn(active, macOf(1))).booted).toBe('disk');

  await active.apply(pxe({ machines: [machine(1, { reinstall: 2 })] }));
  expect((await powerOn(active, macOf(1))).booted).toBe('kernel');
});

const login = (password: string) => ({
  ...{ apiVersion: 'v1', kind: 'Secret', metadata: { name: 'login' } },
  stringData: { password },
});

test.each([
  ['one', ['site']],
  ['two', ['cluster', 'site']],
  ['three', ['cluster', 'cluster']],
] as const)(
  'of three values for a field, a label and a Secret, those of agent %s can be chosen',
  async (host, takes) => {
    const edit = (site: TestSite, value: string) =>
      site.apply(login(`by ${value}`), {
        ...pxe({ vars: { a: value }, secrets: ['login'] }),
        metadata: { name: 'workers', labels: { team: value } },
      });
    const active = await startSite(WITH_CLUSTER, counting);
    await edit(active, 'nobody');
    const agents = {
      one: active,
      two: await standbyOf(active, 'two'),
      three: await standbyOf(active, 'three'),
    };
    for (const [name, agent] of Object.entries(agents)) await edit(agent, name);
    for (const agent of [agents.two, agents.three]) await mergeInto(active, agent);
    expect(
      active
        .ask()
        .conflicts()
        .map(({ field, peerValue }) => `${field} ${peerValue}`),
    ).toEqual([
      ...['two', 'three'].flatMap((name) => [`spec.vars.a "${name}"`, `labels.team "${name}"`]),
      ...['two', 'three'].map((name) => `spec.secrets.login (hidden, from ${name})`),
    ]);

    for (const take of takes) await active.ask().resolve('workers', take);
    const { pxes, secrets } = active.site().store;
    const { spec, metadata } = pxes.get('workers')!;
    expect([spec.vars, metadata.labels, secrets.get('login'), active.ask().conflicts()]).toEqual([
      { a: host },
      { team: host },
      { password: `by ${host}` },
      [],
    ]);
  },
);

/** The active agent removes node-2 and node-3, and each of the others gives one of them a var meanwhile. */
async function withDisputedMachines(...edited: number[]) {
  const listing = (at: number, vars = {}) =>
    pxe({ machines: [1, 2, 3].map((n) => machine(n, n === at ? { vars } : {})) });
  const active = await startSite(WITH_CLUSTER, counting);
  await active.apply(listing(0));
  const others = await Promise.all(edited.map((_, at) => standbyOf(active, `agent-${at}`)));
  await active.apply(pxe());
  for (const [at, other] of others.entries()) {
    await other.apply(listing(edited[at], { by: `agent-${at}` }));
    await mergeInto(active, other);
  }
  return active;
}

test('one "confirm" keeps the machines that two returned agents list', async () => {
  const active = await withDisputedMachines(2, 3);
  await active.ask().confirm(['node-2', 'node-3']);
  expect([active.ask().pxes()[0].spec.machines, active.ask().conflicts()]).toMatchObject([
    [machine(1), machine(2), machine(3)],
    [],
  ]);
});

test('"confirm" drops neither of two entries for one machine, and says that it is in conflict', async () => {
  const active = await withDisputedMachines(2, 2);
  const [{ waits }] = await active.ask().confirm(['node-2']);
  expect(waits).toEqual([{ machine: 'node-2', reason: expect.stringContaining('pxelet get conflicts') }]);
  expect(active.ask().conflicts()).toHaveLength(2);

  await active.ask().resolve('workers', 'cluster');
  await active.ask().confirm(['node-2']);
  expect(active.ask().conflicts()).toMatchObject([{ peerValue: expect.stringContaining('agent-1') }]);
});

test('a rollback to the earlier file at a path is carried', async () => {
  const active = await startSite({}, counting);
  await active.apply(pxe({ policy: 'Always' }));
  const spoil = (site: TestSite) => writeFileSync(join(site.assetDir, 'kernel'), 'bad');
  spoil(active);
  await active.restart();
  const dead = await standbyOf(active, 'dead');
  spoil(dead);
  await dead.restart();
  await dead.ask().rollback('workers');
  expect((await powerOn(active, macOf(1))).booted).toBe('bad');
  await mergeInto(active, dead);
  expect((await powerOn(active, macOf(1))).booted).toBe('kernel');
});

const pendingOf = (site: TestSite) =>
  site
    .site()
    .store.requests.all()
    .map(({ kind }) => kind);
const WAITS = /old store asks for its retirement.*pxelet confirm node-1/;

test('a pending retirement is carried and waits, and does not return once it is cancelled', async () => {
  const active = await installedSite();
  const dead = await standbyOf(active, 'dead');
  await dead.ask().retire('node-1', false);
  await mergeInto(active, dead);
  active.pass(60_000);
  expect([pendingOf(active), active.site().store.operations.all()]).toEqual([['Retire'], []]);
  expect(JSON.stringify(active.status())).toMatch(WAITS);
  await active.ask().cancelRetirement('node-1');
  await mergeInto(active, dead);
  expect(pendingOf(active)).toEqual([]);
});

test('the cancellation of a retirement is carried for a box whose install has not finished', async () => {
  const active = await startSite({}, counting);
  await active.apply(pxe());
  await powerOn(active, macOf(1));
  await active.ask().retire('node-1', false);
  const dead = await standbyOf(active, 'dead');
  await mergeInto(active, dead);
  expect(pendingOf(active)).toEqual(['Retire']);
  await dead.ask().cancelRetirement('node-1');
  await mergeInto(active, dead);
  expect(pendingOf(active)).toEqual([]);
});

test.each(['is carried', 'outlasts a takeover'])(
  'an erasure that %s leaves the box to boot its disk, until it is confirmed',
  async (how) => {
    const active = await startImageSite();
    await active.apply(imagePxe());
    const box = boxOf(active, { sda: disk() });
    await box.install();
    const dead = how === 'is carried' ? await standbyOf(active, 'dead') : active;
    await dead.ask().retire('node-1', true);
    if (dead === active) {
      active.site().store.facts.set('servedBy', 'dead/0');
      createFences(active.site().store, []).raise('takeOver');
    } else await mergeInto(active, dead);
    expect(JSON.stringify(active.status())).toMatch(WAITS);
    expect(await box.next()).toMatch(/^restart/);
    await active.ask().confirm(['node-1']);
    box.powerCycle();
    expect(await box.next()).toMatch(/erase/);
  },
);

test('a retirement that meets a reinstall is reported on the timeline', async () => {
  const active = await installedSite();
  const [dead, other] = [await standbyOf(active, 'dead'), await standbyOf(active, 'other')];
  await active.ask().reinstall('node-1');
  for (const site of [dead, other]) await site.ask().retire('node-1', false);
  await mergeInto(other, active);
  await mergeInto(active, dead);
  for (const site of [active, other]) {
    expect(pendingOf(site)).toEqual(['Install']);
    expect(site.ask().steps('node-1').at(-1)!.message).toContain('run "pxelet retire node-1" again');
  }
});

test.each([
  ['an accepted loss is carried', ['a'], 'kernel'],
  ['it does not cover a further volume', ['a', 'b'], 'disk'],
])('of a confirmation, %s', async (_, volumes, booted) => {
  const active = await installedSite(WITH_CLUSTER);
  const see = (site: TestSite, names: string[]) =>
    site.seeCluster(
      [{ name: 'node-1', uid: 'u', ready: false } as never],
      names.map((name) => ({ kind: 'PersistentVolume', name, node: 'node-1', of: name })),
    );
  see(active, ['a']);
  await active.ask().reinstall('node-1');
  const dead = await standbyOf(active, 'dead', WITH_CLUSTER);
  see(dead, ['a']);
  await dead.ask().confirm(['node-1']);
  see(active, volumes);
  expect((await powerOn(active, macOf(1))).booted).toBe('disk');
  await mergeInto(active, dead);
  expect((await powerOn(active, macOf(1))).booted).toBe(booted);
});

test('a confirmation that may be out of date permits no wipe, and the timeline asks for it again', async () => {
  const active = await installedSite();
  await active.ask().reinstall('node-1');
  active.site().machines.fences.raise('takeOver');
  const dead = await standbyOf(active, 'dead');
  await dead.ask().confirm(['node-1']);
  await mergeInto(active, dead);
  expect(active.ask().steps('node-1').at(-1)!.message).toMatch(/on dead .* repeat "pxelet confirm node-1"/);
  expect((await powerOn(active, macOf(1))).booted).toBe('disk');
});

test('"forget" is carried, and so is "power off" unless the machine has been switched on since', async () => {
  const active = await installedSite();
  const switchOff = (site: TestSite, off: boolean) =>
    site.site().machines.dispatch(site.site().store.boxes.all()[0].id, { is: 'switched by hand', off });
  const dead = await standbyOf(active, 'dead');
  switchOff(dead, true);
  await mergeInto(active, dead);
  expect(active.site().store.boxes.all()).toMatchObject([{ keptOff: true }]);
  switchOff(active, false);
  await mergeInto(active, dead);
  expect(active.site().store.boxes.all()[0].keptOff).toBeUndefined();

  await dead.apply(pxe({ machines: [] }));
  dead.ask().forget('node-1');
  await mergeInto(active, dead);
  expect(active.site().store.boxes.all()).toEqual([]);
});
