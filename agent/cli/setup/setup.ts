/** From a k3s box to a running agent. All input is checked before anything is written, and each step may be repeated. */
import { lstatSync, mkdirSync, readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import type { Config } from '../../api/config.ts';
import { DEFAULT_CONFIG_PATH, parseConfig } from '../../daemon/config.ts';
import { requestTakeOver } from '../../daemon/state-dir.ts';
import { messageOf } from '../../lib/errors.ts';
import { decodeText } from '../../lib/input/documents.ts';
import { interfaceNames, readInterface } from '../../lib/linux/interfaces.ts';
import { findAdmin, setUpCluster } from './cluster.ts';
import { editConfig, newConfig, type Settings } from './config.ts';
import { siteOf } from './credential.ts';
import { type Access, makeStateDir, putFile, readIfPresent, type Say, setAccess } from './files.ts';
import { ensureUser, findUser, hasSystemd, installUnit, startService } from './service.ts';

export interface SetupOptions {
  network?: Settings['network'];
  removeInterface?: string;
  namespace?: string;
  /** An admin's. */
  kubeconfig?: string;
  cluster: boolean;
  hub?: string;
  failover?: boolean;
  takeOver?: boolean;
  start: boolean;
}

interface Draft {
  config: Config;
  text: string;
  /** What is new in a config that exists. */
  changes: string[];
}

export async function setUp(configFlag: string, options: SetupOptions, say: Say): Promise<void> {
  const file = resolve(configFlag);
  const [agentFile, hubFile] = [join(dirname(file), 'kubeconfig'), join(dirname(file), 'hub.kubeconfig')];
  const isRoot = process.getuid?.() === 0;
  const forService = options.start || file === DEFAULT_CONFIG_PATH;
  if (forService && !isRoot)
    throw new Error('run it with sudo, or with --no-start and a --config of your own');
  if (options.start && !hasSystemd()) {
    throw new Error('systemd is not running here: add --no-start, and then use "pxelet run"');
  }

  const old = readIfPresent(file);
  const oldText = old && decodeText(old, file);
  const before = parseConfig(oldText ?? '', file);
  const k3s = await findAdmin(before.cluster);
  const adminFile = options.cluster ? (options.kubeconfig ?? k3s.file) : undefined;
  const { config, text, changes } = draft(file, oldText, {
    network: options.network,
    removeInterface: options.removeInterface,
    cluster: {
      kubeconfig: adminFile && !before.cluster.kubeconfig ? agentFile : undefined,
      namespace: options.namespace,
      failover: options.failover,
    },
    hub: options.hub === undefined ? undefined : { kubeconfig: hubFile, site: await siteOf(options.hub) },
  });
  if (options.takeOver && !config.cluster.kubeconfig && !config.hub) {
    throw new Error('--take-over needs a cluster or a hub, where the dead agent holds its Lease');
  }

  // Whatever root's own umask is, the service must be able to enter the config's folder.
  process.umask(0o022);
  const user = forService ? ensureUser(config.stateDir, say) : isRoot ? findUser() : undefined;
  const access: Access = user ? { mode: 0o640, gid: user.gid } : { mode: 0o600 };
  if (forService || options.takeOver) makeStateDir(config.stateDir, forService ? user : undefined);
  const unitChanged = forService && installUnit(file, config.stateDir, say);

  if (adminFile) await setUpCluster({ adminFile, agentFile, cluster: config.cluster, access }, say);
  else if (options.cluster) say(`No cluster is set up: ${k3s.whyNot}, and no --kubeconfig was given`);
  const hubChanged = options.hub !== undefined && putFile(hubFile, readFileSync(options.hub), access);
  if (hubChanged) say(`Wrote the hub's bootstrap file to ${hubFile}`);

  if (old && changes.length) putFile(`${file}.old`, old, access);
  if (!old || changes.length) putFile(file, text, access);
  if (!old) say(`Wrote ${file}`);
  else if (!changes.length) say(`Kept ${file} as it is`);
  else say([`Changed ${file}, and kept the last one as ${file}.old:`, ...changes].join('\n  '));
  // They may be from before the user existed. A link is left alone: it may lead to an admin's kubeconfig.
  for (const path of forService ? [file, agentFile, hubFile] : []) {
    if (lstatSync(path, { throwIfNoEntry: false })?.isFile()) setAccess(path, access);
  }

  if (forService) for (const folder of config.assetDirs) mkdirSync(folder, { recursive: true });
  if (options.takeOver) {
    requestTakeOver(config.stateDir);
    say("At its next start, the agent takes over the site's namespace from the agent that holds it");
  }
  describeNetworks(config).forEach((line) => say(line));
  if (!options.start) return say('The agent was not started');
  startService(unitChanged || hubChanged || Boolean(options.takeOver));
  say('The agent is running: see "pxelet status" and "pxelet doctor"');
}

function draft(file: string, oldText: string | undefined, settings: Settings): Draft {
  const { text, changes } =
    oldText === undefined ? { text: newConfig(settings), changes: [] } : editConfig(oldText, settings);
  try {
    return { config: parseConfig(text, file), text, changes };
  } catch (error) {
    throw new Error(
      `these options would make the config invalid, so nothing was changed:\n${messageOf(error)}`,
      {
        cause: error,
      },
    );
  }
}

function describeNetworks({ networks }: Config): string[] {
  if (networks.length === 0) return ['No network is served: name one with --interface'];
  return networks.map(({ interface: name, dhcp }) => {
    const found = readInterface(name);
    if (found?.addresses.length) return `${name} is served, with dhcp: ${dhcp}`;
    if (found) return `warning: ${name} has no IPv4 address, and is not served until it has one`;
    return (
      `warning: there is no interface ${name}. This host has: ${interfaceNames().join(', ')}.\n` +
      `  If it is a typo, run "pxelet setup --remove-interface ${name} --interface NAME"`
    );
  });
}
