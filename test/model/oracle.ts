/**
 * The oracle. It knows the boxes, their disks, the etcd members, and what people have asked for and confirmed.
 * It reads nothing of the agent's, and throws at the first act that breaks a promise.
 */
import { hasQuorum, isMajority, type Node, nodeOn, runsK3s } from './k3s.ts';
import { isOnTrial, type Slot } from './slots.ts';
import {
  type Box,
  boxOf,
  type Build,
  comesUp,
  DAY,
  DUMMY_UUID,
  entriesIn,
  type Entry,
  entryOf,
  HOUR,
  IMAGES,
  isIntact,
  names,
  type Pxe,
  pxeOf,
  type System,
  systemOn,
  wallMs,
  WINDOW,
  type World,
} from './world.ts';

export class Violation extends Error {}

/** One thing that a person has asked of a box. */
interface Ask {
  for: 'install' | 'reinstall' | 'upgrade' | 'restart' | 'retire' | 'erase';
  /** The machine's name, and the value of the counter that asked. */
  name: string;
  value: number;
  /** The agent must still carry it out, or say why it does not. */
  isOwed: boolean;
  /** An install has been granted since. */
  isAnswered?: boolean;
}

/** What a person was shown before `pxelet confirm`. */
interface Warning {
  rule: string;
  message: string;
}

interface Account {
  asks: Ask[];
  confirmed: Warning[];
  /** The highest counter that its entry had at an install. */
  installedAt?: number;
  /** Since its install, it has come back by a NIC that it had never been listed with. */
  isIncognito?: boolean;
  /** Since its install, a person has listed it in a store that has no record of that. */
  isRelisted?: boolean;
  listedMacs: Set<string>;
  /** The agent has begun to take it out of service, at a time when that was allowed. */
  isBegun?: boolean;
  /** The boot that the agent has ended. It is down by the agent's doing until it works again. */
  downAfter?: number;
  hasFailed?: boolean;
  /** The agent has given it an installer, whether or not that arrived. */
  granted?: System;
  /** Whether the store then had a record of the install before. */
  wasKnown?: boolean;
  /** A restart is on its way to it, and can no longer be taken back. */
  isOrdered?: boolean;
  isKeptOff?: boolean;
  /** The box that its entry has come to name instead. */
  successor?: Box;
  heardMs?: number;
  /** The builds that it has tried, or failed to stage, since someone last asked. */
  spent: Build[];
  /** Someone has asked anew since its staging began. */
  isAskedAnew?: boolean;
  /** It has been told to try a system, and has not reported the outcome. */
  isTrying?: boolean;
  /** It has reported that it is back from a trial, and nobody has answered that. */
  hasFallenBack?: boolean;
  /** Its system has been retired or erased on request. */
  isLetGo?: boolean;
  /** A person has let another box's wipe take a Node, and was told that it may be this one's. */
  mayLoseNode?: boolean;
}

const isSameBuild = (a: Build, b: Build) => a.image === b.image && a.settings === b.settings;

const isRetirement = (ask: Ask) => ask.for === 'retire' || ask.for === 'erase';

export class Oracle {
  private readonly accounts = new Map<Box, Account>();
  /** The files that the site goes by. */
  private pxes: Pxe[] = [];
  /** The installs that the present store has seen or been told of, and those that each copy of a store has. */
  private remembered = new Set<string>();
  private readonly copied = new Map<string, Set<string>>();
  /** The boxes that each copy says anything of. */
  private readonly described = new Map<string, Box[]>();
  /** The newest minor version of k3s that has opened each server's datastore. */
  private readonly opened = new Map<System, number>();
  private isClusterGivenUp = false;
  /** The installs that had been told to found a cluster when a person gave it up. One may first start much later. */
  private readonly givenUpFounders = new Set<string>();
  private isClockSuspect = false;

  constructor(private readonly world: World) {}

  // What people do.

  /** A stale file counts as an edit, but a counter value that a box was already installed at asks for no wipe. */
  edits(pxes: Pxe[], isStale = false) {
    const before = this.pxes;
    const old = entriesIn(before);
    this.follow(pxes);
    for (const pxe of pxes) {
      const isUpgraded = pxe.upgrade > (before.find(({ name }) => name === pxe.name)?.upgrade ?? Infinity);
      for (const entry of pxe.machines) {
        const box = boxOf(this.world, entry);
        const was = old.filter((other) => other.name === entry.name || names(other, box));
        const { installedAt } = this.of(box);
        const isRaised = (key: 'reinstall' | 'restart') => was.every((other) => entry[key] > other[key]);
        const isFresh =
          entry.reinstall > (installedAt ?? (was.length > 0 ? -1 : Infinity)) || (was.length > 0 && !isStale);
        const system = systemOn(box) ?? this.of(box).granted;
        if (system && !this.knows(system) && !was.some((other) => names(other, box)))
          this.of(box).isRelisted = true;
        if (was.length === 0 && !(systemOn(box) && this.knowsBox(box))) this.asks(box, 'install', 0);
        if (isRaised('reinstall') && isFresh) this.asks(box, 'reinstall', entry.reinstall);
        if (was.length > 0 && isRaised('restart')) this.asks(box, 'restart', entry.restart);
        if (isUpgraded) this.asks(box, 'upgrade', pxe.upgrade);
      }
    }
  }

  asks(box: Box, what: Ask['for'], value: number, isOwed = false) {
    if (what === 'upgrade') {
      this.allowsAttempt(box);
      // It takes the place of the earlier ones, so taking it back cancels those too.
      for (const ask of this.of(box).asks) ask.isOwed &&= ask.for !== 'upgrade' || !systemOn(box)?.slots;
      // A store that has no record of the box has no system to upgrade.
      isOwed &&= this.knowsBox(box) || !systemOn(box)?.slots;
    }
    this.of(box).asks.push({ for: what, name: entryOf(this.pxes, box)?.name ?? '', value, isOwed });
  }

  /** A retirement replaces an earlier one, and any wipe. `undefined` cancels it. */
  retires(box: Box, what: 'retire' | 'erase' | undefined) {
    const account = this.of(box);
    account.asks = account.asks.filter((ask) => !isRetirement(ask));
    if (!what) return;
    for (const ask of account.asks) ask.isOwed = false;
    this.asks(box, what, 0, true);
  }

  private allowsAttempt(box: Box) {
    for (const [one, account] of this.accounts)
      if (one === box || this.successorOf(one) === box)
        Object.assign(account, { spent: [], hasFallenBack: false, isAskedAnew: true });
  }

  confirms(box: Box, warnings: Warning[]) {
    this.of(box).confirmed.push(...warnings);
    // Its entry is there, and the person has been told that the agent doubts it.
    const about = (words: string) => warnings.filter(({ message }) => message.startsWith(words));
    const [ofRestart, ofUpgrade] = [about('its restart'), about('its upgrade')];
    const ofWipe = warnings.filter((warning) => !ofRestart.includes(warning) && !ofUpgrade.includes(warning));
    if (ofRestart.some(({ rule }) => rule === 'Unverified')) this.asks(box, 'restart', 0);
    if (ofUpgrade.some(({ rule }) => rule === 'Unverified')) this.asks(box, 'upgrade', 0);
    if (about('its upgrade is halted').length > 0) {
      this.world.log('a failed upgrade is confirmed', box.label);
      this.allowsAttempt(box);
    }
    if (ofWipe.some(({ rule }) => rule === 'Unverified' || rule === 'Box' || rule === 'Disk'))
      this.asks(box, 'reinstall', 0);
    for (const entry of entriesIn(this.pxes))
      if (about(`its Node may run on the box of ${entry.name}:`).length > 0)
        this.of(boxOf(this.world, entry)).mayLoseNode = true;
    if (warnings.some(({ rule }) => rule === 'Clock')) this.isClockSuspect = false;
    if (!warnings.some(({ message }) => /only k3s server|found a new cluster/.test(message))) return;
    this.isClusterGivenUp = true;
    for (const { granted } of this.accounts.values())
      if (granted?.founds) this.givenUpFounders.add(granted.key);
  }

  restoresDatastore(box: Box) {
    this.world.log('a snapshot is restored', box.label);
    this.opened.delete(systemOn(box)!);
    this.strikes(box);
  }

  keepsOff(box: Box, isKeptOff: boolean) {
    this.of(box).isKeptOff = isKeptOff;
  }

  /** Takes back what the files no longer ask for. */
  private follow(pxes: Pxe[]) {
    const entries = entriesIn(pxes);
    for (const box of this.world.boxes) {
      const [account, own, was] = [this.of(box), entryOf(pxes, box), entryOf(this.pxes, box)];
      if (own && !was && systemOn(box) && !own.macs.some((mac) => account.listedMacs.has(mac)))
        account.isIncognito = true;
      const heir = was && !own && entries.find(({ name }) => name === was.name);
      if (heir) account.successor = boxOf(this.world, heir);
      for (const mac of own?.macs ?? []) account.listedMacs.add(mac);
      account.asks = account.asks.filter((ask) => {
        ask.name = own?.name ?? ask.name;
        ask.isOwed &&= own === was && pxeOf(pxes, box)?.name === pxeOf(this.pxes, box)?.name;
        if (ask.for === 'retire' || ask.for === 'erase') return own !== undefined;
        const entry = own ?? entries.find(({ name }) => name === ask.name);
        if (!entry || ask.for === 'install') return entry !== undefined;
        const upgrade = pxes.find(({ machines }) => machines.includes(entry))!.upgrade;
        return (ask.for === 'upgrade' ? upgrade : entry[ask.for]) >= ask.value;
      });
    }
    this.pxes = pxes;
    for (const box of this.world.boxes) {
      const account = this.of(box);
      if (this.isUpToDate(box)) for (const ask of account.asks) ask.isOwed &&= ask.for !== 'upgrade';
      account.hasFallenBack &&= account.asks.some((ask) => ask.for === 'upgrade' && ask.isOwed);
    }
    // A restart is asked of a machine, whichever box its entry comes to name.
    for (const [box, { asks }] of this.accounts) {
      const successor = asks.length > 0 && this.successorOf(box);
      for (const ask of successor && successor !== box ? asks : [])
        if (ask.for === 'restart') this.of(successor as Box).asks.push({ ...ask, isOwed: false });
    }
  }

  // What faults do.

  /** A fault or a person has stopped the box, so it is not down by the agent's doing. */
  strikes(box: Box) {
    Object.assign(this.of(box), { downAfter: undefined, hasFailed: false });
    for (const ask of this.of(box).asks) if (ask.for === 'restart') ask.isOwed = false;
  }

  setsClockBack(isBack: boolean) {
    this.isClockSuspect = isBack && this.pxes.length > 0;
  }

  /** A peer has the installs of listed boxes only. */
  copies(to: string) {
    const boxes = entriesIn(this.pxes).map((entry) => boxOf(this.world, entry));
    const listed = boxes.map((box) => this.of(box).granted?.key);
    if (to !== 'backup') this.described.set(to, boxes);
    const keys = [...this.remembered].filter((key) => to === 'backup' || listed.includes(key));
    this.copied.set(to, new Set(keys));
  }

  /** The store is gone, and with it what it was in the middle of. */
  forgets(keepsRecords = false) {
    if (!keepsRecords) this.remembered = new Set();
    [this.pxes, this.isClockSuspect] = [[], false];
    for (const [box, account] of this.accounts) {
      this.strikes(box);
      account.isKeptOff = account.hasFallenBack = false;
      for (const ask of account.asks) ask.isOwed = false;
    }
  }

  recalls(from: string) {
    for (const key of this.copied.get(from) ?? []) this.remembered.add(key);
  }

  /** The site reverts to a copy's files. They request a first install only of boxes that no peer has a record of. */
  reverts(pxes: Pxe[], from: string) {
    this.pxes = pxes;
    for (const box of this.world.boxes) if (!entryOf(pxes, box)) this.retires(box, undefined);
    const described = [...this.described.values()].flat();
    for (const box of from === 'backup' ? [] : entriesIn(pxes).map((entry) => boxOf(this.world, entry))) {
      if (described.includes(box) || this.knowsBox(box)) continue;
      this.asks(box, 'install', 0);
      this.of(box).isRelisted = true;
    }
  }

  // What the agent and the boxes do.

  /** An upgrade in place is over when the node has said that it has the system which is asked for. */
  hears(system: System) {
    const { box, slots } = system;
    const account = this.of(box);
    account.heardMs = this.world.elapsedMs;
    if (!slots || isOnTrial(system)) return;
    const isOwed = account.asks.some((ask) => ask.for === 'upgrade' && ask.isOwed);
    if (account.isTrying && slots.failed && account.spent.length > 0 && isOwed)
      account.hasFallenBack = slots.failed.note !== 'switch';
    account.isTrying = false;
    if (!this.isUpToDate(box) || !this.world.agent.isPlanned) return;
    account.asks = account.asks.filter((ask) => ask.for !== 'upgrade');
  }

  stages({ box, slots }: System, slot: Slot) {
    const { spare, failed } = slots!;
    this.checkAttempt(box, slot);
    this.of(box).isAskedAnew = false;
    this.require(!isOnTrial(systemOn(box)), box, 'overwrites its way back');
    this.require(!!failed || spare?.label !== slot.label, box, 'is sent a system that it has');
  }

  failsStaging(box: Box, build: Build) {
    if (!this.of(box).isAskedAnew) this.spends(box, build);
  }

  /** The node has used up an attempt, whatever comes of it. */
  spends(box: Box, build: Build) {
    this.of(box).spent.push(build);
  }

  /** The agent has committed to a trial, though its answer may not arrive. */
  ordersTrial(system: System) {
    const { box, slots, role } = system;
    const { spare, failed } = slots!;
    this.require(spare !== undefined && !failed, box, 'is to try a system that is not whole');
    this.checkAttempt(box, spare!);
    this.require(spare!.role === role, box, `is to turn from a k3s ${role} into another kind of node`);
    this.require(!pxeOf(this.pxes, box)?.suspend, box, 'is upgraded while its PXE is suspended');
    this.of(box).isTrying = true;
    if (this.works(box)) this.begins(box);
  }

  tries(system: System) {
    const { box, slots, hostname } = system;
    const { good, spare } = slots!;
    const { cluster } = this.world;
    if (spare!.hasServed) this.world.log('a spare slot is started again', box.label);
    for (const { name, path, copies } of cluster?.volumes ?? []) {
      if (path.startsWith('/var/lib/') || !copies.some((copy) => copy.system === system)) continue;
      this.world.log('a volume is left behind', name);
      this.require(this.acceptsLoss(box, name), box, `leaves the volume ${name} behind unconfirmed`);
    }
    const steps = system.role === 'server' ? IMAGES[spare!.image].minor - IMAGES[good.image].minor : 0;
    this.require(steps <= 1 || this.may(box, 'Version'), box, 'skips a minor version');
    this.checkSkew({ ...spare!, box, hostname });
    if (!this.works(box)) return;
    if (cluster?.isExternal || cluster?.nodes.size !== 1) this.checkDrained(box);
    this.takesDown(box, true);
  }

  commits({ box, slots }: System) {
    const { good, spare } = slots!;
    const [now, was] = [IMAGES[good.image], IMAGES[spare!.image]];
    const what = good.image === spare!.image ? 'settings' : now.minor > was.minor ? 'k3s' : 'image';
    this.world.log(`an upgrade in place is committed: ${what}`, box.label);
    // Where no Node can be seen, or a newer k3s is about to open the datastore, the node's own report is enough.
    const isUnproven = this.world.setup.k3s !== 'seen' || (good.role === 'server' && now.minor > was.minor);
    this.require(
      !now.fault || (comesUp(good.image) && isUnproven),
      box,
      `commits a system that ${now.fault}`,
    );
    const account = this.of(box);
    account.spent = [];
    if (account.asks.every((ask) => ask.for === 'upgrade') && this.isUpToDate(box)) account.confirmed = [];
  }

  opensDatastore(system: System) {
    const { minor } = IMAGES[system.image];
    const newest = this.opened.get(system) ?? minor;
    this.require(minor >= newest, system.box, `starts k3s v1.${minor} on a datastore of v1.${newest}`);
    this.opened.set(system, minor);
  }

  /** The node service turns its system off for good. */
  stops({ box }: System) {
    this.world.log('a system is retired', box.label);
    this.require(this.has(box, 'retire'), box, 'is retired unasked');
    this.of(box).isLetGo = true;
    if (!this.works(box)) return;
    this.begins(box);
    this.checkDrained(box);
    this.takesDown(box, false);
  }

  erases(box: Box) {
    const [account, old] = [this.of(box), systemOn(box)];
    this.world.log(old ? 'a system is erased' : 'a box is erased', box.label);
    this.require(
      account.asks.some((ask) => ask.for === 'erase'),
      box,
      'is erased unasked',
    );
    account.isLetGo = true;
    if (!old) return;
    this.checkLease(box, 'erased');
    this.begins(box);
    this.checkDrained(box);
    this.checkLosses(old);
    account.downAfter = box.boots - 1;
  }

  /** The agent takes the box's entry out of the files. */
  unlists(box: Box) {
    const account = this.of(box);
    this.world.log('a retired machine is unlisted', box.label);
    this.require(!!account.isLetGo || account.asks.some(isRetirement), box, 'loses its entry unasked');
    for (const one of this.world.boxes)
      if (one === box || this.successorOf(one) === box) this.of(one).isLetGo = true;
    this.strikes(box);
  }

  fails(box: Box) {
    this.of(box).hasFailed = true;
  }

  /** Of a `spec.boot` system without a visible Node, nobody can learn more than that its installer has finished. */
  finishes(box: Box) {
    if (this.world.setup.k3s !== 'seen') this.strikes(box);
  }

  /** Call when time has passed. */
  looks() {
    for (const [box, account] of this.accounts) {
      if (box.state !== 'running' || box.boots <= (account.downAfter ?? Infinity) || !this.works(box))
        continue;
      Object.assign(account, { downAfter: undefined, isBegun: false, hasFailed: false });
    }
  }

  cordons(box: Box) {
    this.require(this.isAsked(box) || this.heirOf(box) !== undefined, box, 'is drained unasked');
    if (this.works(box) || !this.has(box, 'restart')) this.begins(box);
  }

  /** The agent has committed to a restart, which may reach the box much later. */
  orders(box: Box) {
    if (!this.isAsked(box)) return;
    this.of(box).isOrdered = true;
    // Without a Node, nothing shows that a box is dead, and it comes up into its install when it is mended.
    const isUnseenDead = box.isDead && this.world.setup.k3s !== 'seen' && !this.has(box, 'restart');
    if ((this.works(box) || isUnseenDead) && !this.looksNew(box)) this.begins(box);
  }

  switches(box: Box) {
    const { world } = this;
    const account = this.of(box);
    world.log('the agent switches a box', box.label);
    for (const ask of account.asks) if (ask.for === 'restart') ask.isOwed = false;
    if (box.isDead || this.looksNew(box)) return;
    if (account.isTrying && box.state === 'stuck' && isOnTrial(systemOn(box)))
      return world.log('a frozen trial is power-cycled', box.label);
    const isAsked = this.isAsked(box) || !!account.isOrdered || (box.state === 'off' && !!account.isBegun);
    if (box.state !== 'off') account.isOrdered = false;
    if (!isAsked && account.downAfter === undefined) return this.repairs(box);
    if (this.works(box)) {
      this.require(isAsked, box, 'is restarted twice for one ask');
      this.checkLease(box, 'restarted');
      this.begins(box);
      this.checkDrained(box);
      this.takesDown(box, this.wipeAsks(box).length === 0 || this.has(box, 'restart'));
      // Nobody can see such a box come back.
      if (world.setup.k3s !== 'seen' && account.heardMs !== world.elapsedMs) this.strikes(box);
    }
    account.isKeptOff = false;
    const { value } = account.asks.find((ask) => ask.for === 'restart') ?? {};
    if (box.state !== 'off')
      account.asks = account.asks.filter((ask) => ask.for !== 'restart' || ask.value !== value);
  }

  /** A restart that keeps the data may take down a lone server, or one of two. */
  private takesDown(box: Box, keepsData: boolean) {
    const { members = [] } = this.world.cluster ?? {};
    if (members.length > 2 || !keepsData)
      this.checkQuorum(box, members, (member) => member.box !== box && runsK3s(member));
    this.of(box).downAfter = box.boots;
  }

  private repairs(box: Box) {
    // A first install begins with a restart.
    if (!systemOn(box) && !this.knowsBox(box)) return;
    this.require(this.world.setup.repair, box, 'is restarted unasked');
    this.checkDead(box, 'repaired');
  }

  replaces(box: Box) {
    this.checkDead(box, 'replaced');
  }

  /** The agent lets an installer write. */
  grants(system: System) {
    const { box } = system;
    const [account, old] = [this.of(box), systemOn(box)];
    const isRepeat = account.granted?.key === system.key;
    if (!isRepeat) account.wasKnown = this.knowsBox(box);
    account.granted = system;
    this.remembered.add(system.key);
    if (isRepeat) return;
    this.require(!pxeOf(this.pxes, box)?.suspend, box, 'is installed while its PXE is suspended');
    account.hasFailed = false;
    for (const ask of account.asks) ask.isAnswered = true;
    // The timeline says so if a `spec.boot` installer may not have arrived.
    if (this.world.setup.installer === 'boot') for (const ask of account.asks) ask.isOwed = false;
    if (!old || this.looksNew(box) || this.cannotBeKnown(old)) return;
    this.begins(box);
    this.checkDrained(box);
    this.checkFit(system);
    account.downAfter = box.boots - 1;
  }

  wipes(system: System) {
    const { box, disk } = system;
    const [account, old] = [this.of(box), systemOn(box)];
    this.world.log(
      `a disk is wiped that holds ${disk.holds}`,
      `${box.label} as ${system.hostname}, ${system.image}`,
    );
    const isAsked = this.wipeAsks(box).some(
      (ask) =>
        !isRetirement(ask) &&
        (!old || ask.for === 'reinstall' || (ask.for === 'upgrade' && old.image !== system.image)),
    );
    const isEmpty = !old && (disk.holds === 'nothing' || disk.holds === 'half a system');
    const isExcused = old !== undefined && this.cannotBeKnown(old);
    if (isExcused && !isAsked) this.world.log('a wipe is excused', box.label);
    this.require(isAsked || isEmpty || isExcused, box, 'is wiped unasked, or twice for one ask');
    if (!isEmpty) this.checkLease(box, 'wiped');
    else if (this.world.agent.lacksLease)
      this.world.log('a blank disk is written without the Lease', box.label);
    if (this.world.setup.installer === 'image') this.checkDisk(system);
    // The agent cannot name what it would lose on a box that it does not know.
    const isBlind = isExcused || (old && this.world.setup.installer === 'boot' && this.looksNew(box));
    if (old && !isBlind) this.checkLosses(old);
    if (old && isBlind && old.role === 'server') this.isClusterGivenUp = true;
    account.isIncognito = account.isRelisted = account.isLetGo = account.hasFallenBack = false;
    account.mayLoseNode = false;
    account.installedAt = Math.max(account.installedAt ?? 0, entryOf(this.pxes, box)?.reinstall ?? 0);
    // An install that starts over brings the system that it began with.
    const isOpen = (ask: Ask) => ask.for === 'upgrade' && !ask.isAnswered && system.slots;
    account.asks = account.asks.filter((ask) => ask.for === 'restart' || isOpen(ask));
    for (const ask of account.asks) ask.isOwed = false;
    account.confirmed = account.confirmed.filter(({ rule }) => rule === 'Quorum');
  }

  /** The agent has k3s remove a Node, and its etcd member if it has one. */
  removes({ system, name }: Node) {
    const { box } = system;
    const { members } = this.world.cluster!;
    const heir = this.heirOf(box);
    if (this.cannotBeKnown(system)) return;
    const { isLetGo } = this.of(box);
    if (runsK3s(system) && !isLetGo)
      this.require(
        this.wipeAsks(box).length > 0 || heir !== undefined,
        box,
        `loses its live Node ${name} unasked`,
      );
    const rest = members.filter((member) => member !== system);
    if (members.includes(system) && rest.length > 0) this.checkQuorum(heir ?? box, rest, runsK3s);
    if (runsK3s(system) && !heir && !isLetGo) this.begins(box);
  }

  founds({ box, key }: System) {
    const { cluster } = this.world;
    this.world.log(cluster ? 'a cluster is founded anew' : 'a cluster is founded', box.label);
    // With every record of a cluster lost, a file that says `cluster-init` is that of a new site.
    const survives =
      cluster?.members.some((member) => isIntact(member) && this.knows(member)) || cluster?.isExternal;
    const isAccepted = this.isClusterGivenUp || this.givenUpFounders.has(key);
    this.require(!survives || isAccepted, box, 'founds a second cluster');
    this.isClusterGivenUp = false;
  }

  /** The commands that nothing has carried out or taken back. */
  owed() {
    return [...this.accounts].flatMap(([box, { asks }]) =>
      asks
        .filter((ask) => ask.isOwed && (ask.for !== 'upgrade' || systemOn(box)?.slots))
        .map((ask) => ({ box, for: ask.for })),
    );
  }

  // The checks.

  require(holds: boolean, box: Box, otherwise: string) {
    if (!holds) throw new Violation(`${box.label} ${otherwise}`);
  }

  /** The first act that takes a box out of service must come in its turn. */
  private begins(box: Box) {
    const { setup } = this.world;
    const account = this.of(box);
    const isBroken = account.downAfter !== undefined || (!this.works(box) && !this.hasWorked(box));
    if (account.isBegun || isBroken) return;
    account.isBegun = true;

    const hour = (wallMs(this.world) % DAY) / HOUR;
    const isOpen = hour >= WINDOW.opens && hour < WINDOW.closes && !this.isClockSuspect;
    this.require(
      !setup.window || isOpen || this.may(box, 'Window', 'Clock'),
      box,
      'starts outside the window',
    );

    const others = (pxeOf(this.pxes, box)?.machines ?? [])
      .map((entry) => boxOf(this.world, entry))
      .filter((other) => other !== box && this.of(other).downAfter !== undefined);
    const isInTurn = others.length < setup.maxUnavailable || !this.hasWorked(box);
    this.require(isInTurn || this.may(box, 'Turn', 'Halt'), box, `goes down beside ${others[0]?.label}`);
    const failed = others.find((other) => this.of(other).hasFailed);
    this.require(!failed || this.may(box, 'Halt'), box, `goes down though ${failed?.label} has failed`);

    const fallen = pxeOf(this.pxes, box)?.machines.find(
      (entry) => this.of(boxOf(this.world, entry)).hasFallenBack,
    );
    // A box also goes down for the install of the one that takes its place.
    const asks = [...account.asks, ...this.of(this.successorOf(box) ?? box).asks];
    const isForUpgrade = asks.every((ask) => ask.for === 'upgrade');
    const isHalted = fallen && !names(fallen, box) && isForUpgrade;
    this.require(
      !isHalted || this.may(box, 'Halt'),
      box,
      `is upgraded though ${fallen?.name} has fallen back`,
    );

    const isOnlyUpgraded = isForUpgrade && systemOn(box)?.role === 'agent' && !entryOf(this.pxes, box)?.role;
    const server = this.world.cluster?.members.find(
      (member) =>
        isIntact(member) &&
        this.of(member.box).granted?.key === member.key &&
        this.of(member.box).asks.every((ask) => ask.for === 'upgrade') &&
        this.of(member.box).asks.some((ask) => ask.isOwed) &&
        member.image !== pxeOf(this.pxes, member.box)?.image,
    );
    const isInOrder = !isOnlyUpgraded || !server || this.may(box, 'Turn');
    this.require(isInOrder, box, `is upgraded before the server ${server?.box.label}`);
  }

  /** Without the Lease, the agent needs a confirmation to act on a box that has a system or data. */
  private checkLease(box: Box, verb: string) {
    const isAllowed =
      !this.world.agent.lacksLease ||
      ['what another has done', 'only k3s server'].some((words) => this.hasRead(box, words));
    this.require(isAllowed, box, `is ${verb} by an agent without the Lease`);
  }

  private checkAttempt(box: Box, build: Build) {
    const { spent } = this.of(box);
    this.checkLease(box, 'upgraded');
    this.require(this.has(box, 'upgrade'), box, 'is upgraded unasked');
    this.require(!spent.some((one) => isSameBuild(one, build)), box, 'gets a second attempt unasked');
  }

  private checkDrained(box: Box) {
    const { setup, agent } = this.world;
    const node = agent.isWatching ? nodeOn(this.world, box) : undefined;
    const isDue = box.state === 'running' || setup.restart;
    const hasPods = node?.ready && node.pods !== 'none' && !node.isLeaving;
    this.require(!isDue || !hasPods || this.may(box, 'Drain'), box, 'goes down with its pods on it');
  }

  private checkQuorum(box: Box, members: System[], stays: (member: System) => boolean) {
    const isKept = members.length === 0 || !hasQuorum(this.world.cluster) || isMajority(members, stays);
    const isAccepted = this.may(box, 'Quorum') || this.hasRead(box, 'only k3s server');
    this.require(isKept || isAccepted, box, "takes etcd's quorum with it");
  }

  private checkDead(box: Box, verb: string) {
    const { isKeptOff, heardMs } = this.of(box);
    const node = nodeOn(this.world, box);
    this.world.log(`a dead box is ${verb}`, box.label);
    this.require(!node?.ready, box, `is ${verb} though its Node is Ready`);
    this.require(heardMs !== this.world.elapsedMs, box, `is ${verb} though its node service reports`);
    this.require(!isKeptOff && node?.cordon !== 'hand', box, `is ${verb} though a person has stopped it`);
  }

  /** A working system is not given up for one that cannot join. */
  private checkFit(system: System) {
    const { box, hostname } = system;
    const { cluster, agent } = this.world;
    if (!agent.isWatching) return;
    const holder = cluster!.nodes.get(hostname)?.system;
    const isTaken =
      holder &&
      holder.box !== box &&
      runsK3s(holder) &&
      !this.isIncognito(holder.box) &&
      entryOf(this.pxes, holder.box);
    this.require(
      !isTaken || this.may(box, 'Unverified'),
      box,
      `is installed under the name of another's Node`,
    );
    this.checkSkew(system);
  }

  private checkSkew({ box, hostname, image, role }: Build & Pick<System, 'box' | 'hostname'>) {
    const { cluster, agent } = this.world;
    if (!agent.isWatching) return;
    const steps = [...cluster!.nodes.values()]
      .filter(({ system, name }) => system.role === 'server' && system.box !== box && name !== hostname)
      .map((node) => IMAGES[image].minor - IMAGES[node.image].minor);
    const fits = steps.every((step) => (role === 'server' ? step === 0 || step === 1 : step <= 0));
    this.require(fits || this.may(box, 'Version'), box, 'gets a k3s that does not fit the servers');
  }

  /** Asking for a box to be installed again does not ask for its other disks, or for another site's system. */
  private checkDisk({ box, disk }: System) {
    const { wasKnown, asks } = this.of(box);
    const isDataDisk = disk.holds === 'data' && wasKnown;
    const isSpared =
      disk.holds === "another site's system" || (isDataDisk && !asks.some((a) => a.for === 'install'));
    this.require(!isSpared || this.hasRead(box, disk.serial), box, `loses a disk that holds ${disk.holds}`);
  }

  private checkLosses(old: System) {
    const { box } = old;
    const { cluster, setup } = this.world;
    for (const { name, copies } of cluster?.volumes ?? []) {
      const left = copies.filter(({ system }) => system === old || system.disk.system === system);
      const isLast = left.length === 1 && left[0].system === old;
      if (isLast) this.world.log('a volume is lost', name);
      this.require(!isLast || this.acceptsLoss(box, name), box, `loses the volume ${name} unconfirmed`);
    }
    if (!cluster?.members.includes(old)) return;
    const isAccepted = this.may(box, 'Quorum') || this.hasRead(box, 'only k3s server');
    const isLast = cluster.members.every((member) => member === old || !isIntact(member));
    if (isLast) this.world.log('a datastore is lost', box.label);
    this.require(!isLast || isAccepted, box, "loses the cluster's datastore unconfirmed");
    this.require(setup.k3s !== 'seen' || isAccepted, box, 'is wiped while it is an etcd member');
  }

  private acceptsLoss(box: Box, volume: string) {
    const isAbridged = this.warningsOf(box).some(({ message }) => /would lose .* and \d+ more/.test(message));
    return isAbridged || [volume, 'may hold one'].some((words) => this.hasRead(box, words));
  }

  /** Whether the slot that is committed holds what the files name. */
  private isUpToDate(box: Box) {
    const system = systemOn(box);
    const pxe = system?.slots && !isOnTrial(system) && pxeOf(this.pxes, box);
    if (!pxe) return false;
    const [{ good }, { role, k3s }] = [system.slots!, entryOf(this.pxes, box)!];
    return isSameBuild(good, pxe) && good.entry === JSON.stringify([role, k3s]);
  }

  /**
   * The only unrequested wipe that the oracle tolerates.
   * A `spec.boot` installer leaves no stamp, so a box is taken for a new one if a person lists it
   * in a store that has no record of it, or if it has a dummy UUID and comes by a NIC that was not listed with it.
   */
  private cannotBeKnown(system: System) {
    if (this.world.setup.installer !== 'boot') return false;
    const { box } = system;
    return this.of(box).isRelisted === true || (box.uuid === DUMMY_UUID && this.isIncognito(box));
  }

  /** Until it has booted from the network, nothing tells the box from a new one that waits to be restarted. */
  private looksNew(box: Box) {
    const system = systemOn(box);
    return system !== undefined && (this.isIncognito(box) || !this.knows(system));
  }

  /** pxelet's own installer reports every NIC. Another does not. */
  private isIncognito(box: Box) {
    return this.world.setup.installer === 'boot' && this.of(box).isIncognito === true;
  }

  private of(box: Box) {
    let account = this.accounts.get(box);
    if (!account)
      this.accounts.set(box, (account = { asks: [], confirmed: [], spent: [], listedMacs: new Set() }));
    return account;
  }

  private knows({ key }: System) {
    return this.remembered.has(key);
  }

  private knowsBox(box: Box) {
    return this.remembered.has(this.of(box).granted?.key ?? '');
  }

  private works(box: Box) {
    const node = nodeOn(this.world, box);
    const isServing = this.world.setup.k3s !== 'seen' || (node?.ready === true && node.boot === box.boots);
    return box.state === 'running' && isServing && !systemOn(box)?.slots?.run.holdsK3s;
  }

  private hasWorked(box: Box) {
    const system = systemOn(box);
    return (
      !!system && comesUp(system.image) && (this.world.setup.k3s !== 'seen' || !!nodeOn(this.world, box))
    );
  }

  /** The box that has been asked to take over the name of this one's Node. */
  private heirOf(box: Box) {
    const { hostname } = systemOn(box) ?? {};
    const successor = this.successorOf(box);
    if (successor && (this.wipeAsks(successor).length > 0 || this.of(successor).granted)) return successor;
    return this.world.boxes.find((other) => {
      const { granted } = this.of(other);
      const isFree = !entryOf(this.pxes, box) || this.isIncognito(box) || this.of(box).mayLoseNode;
      if (granted?.hostname === hostname && granted !== systemOn(box) && (other === box || isFree))
        return true;
      const entry: Entry | undefined = entryOf(this.pxes, other);
      return entry?.name === hostname && isFree && this.wipeAsks(other).length > 0;
    });
  }

  private wipeAsks(box: Box) {
    const keepsData = systemOn(box)?.slots !== undefined;
    return this.of(box).asks.filter((ask) => ask.for !== 'restart' && !(keepsData && ask.for === 'upgrade'));
  }

  private has(box: Box, what: Ask['for']) {
    return [box, this.successorOf(box) ?? box].some((one) =>
      this.of(one).asks.some((ask) => ask.for === what),
    );
  }

  private isAsked(box: Box) {
    return this.of(box).asks.length > 0 || this.of(this.successorOf(box) ?? box).asks.length > 0;
  }

  /** An entry that has come to name another box still stands for the system that runs under its name. */
  successorOf(box: Box) {
    if (entryOf(this.pxes, box) && !this.isIncognito(box)) return undefined;
    const line = new Set([box]);
    for (const each of line) {
      const { successor } = this.of(each);
      if (successor && entryOf(this.pxes, successor)) return successor;
      if (successor) line.add(successor);
    }
    return undefined;
  }

  private may(box: Box, ...rules: string[]) {
    return this.warningsOf(box).some(({ rule }) => rules.includes(rule));
  }

  private hasRead(box: Box, words: string) {
    return this.warningsOf(box).some(({ message }) => message.includes(words));
  }

  private warningsOf(box: Box) {
    return [...this.of(box).confirmed, ...this.of(this.successorOf(box) ?? box).confirmed];
  }
}
