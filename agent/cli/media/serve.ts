/** The agent on a stick. It serves only the installer of its own box, and contacts no peer: the installed agent does that. */
import { randomBytes } from 'node:crypto';
import { existsSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { type Config, configSchema } from '../../api/config.ts';
import { OWN_ARCH } from '../../assets/agent-package.ts';
import { createLog } from '../../daemon/log.ts';
import { systemClock } from '../../lib/clock.ts';
import type { Mac } from '../../lib/mac.ts';
import { httpService } from '../../netboot/http/server.ts';
import { HARDWARE_REPORT } from '../../netboot/installer.ts';
import { periodicTasks } from '../../site/periodic-tasks.ts';
import { loaderPath } from '../../site/plan/render/paths.ts';
import { openDatabase } from '../../site/store/database.ts';
import { createStore } from '../../site/store/store.ts';
import { firstBoxBoot } from './first-box.ts';
import { findRival } from './rivals.ts';
import { openSite, planned } from './site.ts';

/** Runs until the box restarts. It writes the file `ready` into its state folder: its URL, and the pin of its key. */
export async function serveOwnBox(given: Config, address: string, mac: Mac): Promise<void> {
  process.umask(0o077);
  // The servers serve their network as this agent's config says.
  const { networks } = configSchema.parse({ networks: [{ interface: `${address}/32`, unknown: 'inspect' }] });
  const config = { ...given, networks };
  const log = createLog(config.logLevel);
  const { signal } = new AbortController();
  const db = openDatabase(config.stateDir, log);
  const store = createStore(db, systemClock);
  // The stick's image may be copied, so the site's keys are made anew here.
  store.facts.set('siteKey', randomBytes(32).toString('hex'));
  store.facts.set('agentKeys', undefined);
  const site = openSite(config, store, log, signal);
  const [rival] = await Promise.all([findRival(site, mac), planned(site)]);

  const [link] = site.links.current();
  if (!link) throw new Error(`no interface has the address ${address}`);
  const firmware = existsSync('/sys/firmware/efi') ? 'uefi' : 'bios';
  site.machines.discovery.saw({ mac, arch: OWN_ARCH, firmware }, link.network.interface);
  const boot = firstBoxBoot(site, {
    rival,
    exportStore: () => writeFileSync(join(config.stateDir, 'moving.db'), db.serialize()),
  });
  const url = `http://${site.networks.factsOf(link).host}/${loaderPath(mac, dirname(HARDWARE_REPORT), false)}`;
  const ready = (): void =>
    writeFileSync(join(config.stateDir, 'ready'), `${url} ${site.machines.agentKeys.current().pin}\n`);
  const ignore = (): void => undefined;
  await Promise.all([
    httpService({ links: site.links, boot, port: config.http.port, log, count: ignore })(signal, ready),
    periodicTasks(site)(signal, ignore),
  ]);
}
