/**
 * A box under `spec.image`, without the emulator. It boots from the network first, plays the installer over real
 * TLS, and then its node service, or runs the restart unit that release 0.1.0 left.
 * The test's process must be on the agent's network.
 */
import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import { imageFilesOf } from '../../agent/cli/probe/walk.ts';
import type { KubeClient } from '../../agent/kube/client.ts';
import { defer, tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { AGENT_ADDRESS } from '../lab/lan.ts';
import { fetchUnchecked } from '../lab/tls.ts';
import { startUnit, UNIT_SCRIPT } from '../power/machine-ends.ts';
import { boxOf, disk } from '../site/installer/box.ts';
import { nodeOf, type PlayedNode } from '../site/installer/node.ts';

export const HTTP_PORT = 8069;
export const NODE = { apiVersion: 'v1', kind: 'Node' };
const K3S_CONFIG = '/etc/rancher/k3s/config.yaml';

/** The state that survives a power cut. */
export interface Hardware {
  mac: string;
  uuid?: string;
  disks?: Record<string, object>;
  /** Of its root file system, by path. */
  files?: Record<string, string>;
  bootId?: string;
  serial?: string;
  efi?: boolean;
  /** How it reaches the agent, if that is not always at the same address. */
  fetch?: typeof fetchUnchecked;
}

/** Callbacks for the steps of the box's life. */
export interface Hooks {
  /** Its unit has obeyed the agent, and its system still runs. */
  down?: () => Promise<unknown>;
  /** The installer has its job, and has written nothing of the image. */
  wiping?: () => Promise<unknown>;
  /** It has started the system on its disk. `isNew` if that is the system's first start. */
  up?: (isNew: boolean) => Promise<unknown>;
}

export type ScriptedNode = ReturnType<typeof scriptedNode>;

export function scriptedNode(hardware: Hardware, hooks: Hooks = {}) {
  const { mac, uuid = randomUUID(), disks = { sda: disk() }, serial = 'PC-1', efi } = hardware;
  const { fetch = fetchUnchecked } = hardware;
  const withUuid: typeof fetchUnchecked = (url, init) =>
    fetch(url, {
      ...init,
      body: String(init?.body)
        .replace('\nvendor=', `\nuuid=${uuid}\nvendor=`)
        .replace(/^serial=.*/m, `serial=${serial}`),
    });
  const agent = { address: AGENT_ADDRESS, port: HTTP_PORT, efi, fetch };
  const installer = boxOf({ ...agent, fetch: withUuid }, disks, mac);
  let running = new AbortController();
  defer(() => running.abort());
  let wantsUnit = false;
  /** It has the state of the disk's slots, so it lasts until the next install. */
  let service: PlayedNode | undefined;
  let hasReachedAgent = false;

  async function getsInstaller(): Promise<boolean> {
    const url = `http://${AGENT_ADDRESS}:${HTTP_PORT}/${mac.replaceAll(':', '')}/boot.ipxe`;
    // Where the agent runs on the boxes themselves there may be none, and the firmware goes on to the disk.
    const isOptional = hardware.fetch && node.wipes.length > 0;
    const response = await (isOptional ? fetch(url).catch(() => undefined) : eventually(() => fetch(url)));
    const script = (await response?.text()) ?? '';
    return imageFilesOf(script).length > 0;
  }

  async function writeDisk(): Promise<void> {
    node.wipes.push(installer.job().disk);
    await hooks.wiping?.();
    await installer.look();
    [node.files, service] = [installer.files, undefined];
  }

  /** The real script, with this box's boot ID in the place of the host's. */
  async function runOldUnit(signal: AbortSignal): Promise<boolean> {
    const file = join(tempDir('boot'), 'boot_id');
    writeFileSync(file, `${node.bootId}\n`);
    const unit = startUnit(node.files[UNIT_SCRIPT].replace('/proc/sys/kernel/random/boot_id', file));
    signal.addEventListener('abort', () => void unit.stop('SIGKILL'));
    return (await unit.exited).stdout.includes('systemctl reboot');
  }

  function runService(signal: AbortSignal) {
    const noting: typeof fetch = async (...args) => {
      const response = await fetch(...args);
      hasReachedAgent ||= response.ok;
      return response;
    };
    service ??= nodeOf({ ...agent, fetch: noting }, node.files);
    return Object.assign(service, { boot: node.bootId }).serve(signal);
  }

  function runUnit(): void {
    running = new AbortController();
    void (UNIT_SCRIPT in node.files ? runOldUnit : runService)(running.signal).then(async (restarts) => {
      if (!restarts) return;
      node.restarts++;
      await hooks.down?.();
      await node.boot();
    });
  }

  const node = {
    mac,
    uuid,
    disks,
    installer,
    files: hardware.files ?? {},
    bootId: hardware.bootId ?? randomUUID(),
    /** The disk of each install. */
    wipes: [] as string[],
    /** How often its unit has restarted it. */
    restarts: 0,
    k3sConfig: () => parse(node.files[K3S_CONFIG]),
    /** From now on its system reports. That takes processor time, so it is not the default. */
    listen(): void {
      wantsUnit = true;
      runUnit();
    },
    /** In a trial, k3s starts only once the node has reached the agent. */
    mayStartK3s: () => eventually(() => service?.slots.state !== 'undo' || hasReachedAgent),
    switchOff: () => running.abort(),
    /** A power cycle. Resolves when its system is up, and fails if the installer never lets it go. */
    async boot(): Promise<void> {
      node.switchOff();
      const before = node.wipes.length;
      installer.powerCycle();
      if (await getsInstaller())
        await eventually(async () => {
          const answer = await installer.next();
          if (answer.startsWith('job')) await writeDisk();
          if (!answer.startsWith('restart')) throw new Error(`${mac} is in the installer: ${answer}`);
        });
      service?.restart();
      [node.bootId, hasReachedAgent] = [randomUUID(), false];
      if (wantsUnit) runUnit();
      await hooks.up?.(node.wipes.length > before);
    },
  };
  return node;
}

/** What its kubelet does at a start. As in k3s, a new system cannot take the Node that the old one left. */
export async function registerNode(api: KubeClient, node: ScriptedNode, isNew: boolean): Promise<void> {
  const name = node.k3sConfig()['node-name'];
  if (isNew) {
    await eventually(async () => !(await api.get({ ...NODE, name })));
    await api.create({ ...NODE, metadata: { name } });
  }
  const status = {
    conditions: [{ type: 'Ready', status: 'True' }],
    nodeInfo: { bootID: node.bootId, systemUUID: node.uuid },
  };
  await api.mergePatch({ ...NODE, name }, { status }, 'status');
}
