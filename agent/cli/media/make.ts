/** `pxelet media`: plans the site's PXEs as its agent would, and writes that store and its assets into an image. */
import { mkdtempSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { type Config, configSchema } from '../../api/config.ts';
import { assetFields, type Plan } from '../../api/plan.ts';
import { systemClock } from '../../lib/clock.ts';
import { reasonOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import { applyDocuments } from '../../site/edits/apply.ts';
import { siteEditor } from '../../site/edits/edits.ts';
import { factsOf } from '../../site/operations/answers.ts';
import { whyNoSlots } from '../../site/plan/layout.ts';
import { collect } from '../../site/plan/planner.ts';
import type { Site } from '../../site/site.ts';
import { openDatabase } from '../../site/store/database.ts';
import { createStore } from '../../site/store/store.ts';
import { printWarnings, readAll, refuseFindings } from '../shared/documents.ts';
import { type HubOptions, warnOfLoopback, withHub } from '../shared/hub.ts';
import { print, size, warn } from '../shared/output.ts';
import { interruption } from '../shared/signals.ts';
import { issueStickCredential, newSite, pullSite } from './hub.ts';
import { runTool, writeImage } from './image.ts';
import { isFirstServer, openSite, planned } from './site.ts';
import { HUB_KUBECONFIG, layOutStick } from './tree.ts';

export interface MediaOptions extends HubOptions {
  filename?: string[];
  site?: string;
  output: string;
  assets?: string[];
  ttl: number;
  server?: string;
}

const ignore = (): void => undefined;
/** Each problem becomes the command's error. */
const NO_LOG: Log = { debug: ignore, info: ignore, warn: ignore, error: ignore, child: () => NO_LOG };

async function applyFiles(site: Site, files: string[]): Promise<void> {
  const documents = await readAll(files);
  const reply = await applyDocuments(siteEditor(site), { documents: documents.map(({ value }) => value) });
  refuseFindings(documents, reply.findings);
  printWarnings(documents, reply.warnings);
}

/** The plan that the box with the stick is installed from. */
function firstPlan(site: Site, plans: Plan[]): Plan {
  const adoptsFirst = ({ spec }: Plan): unknown =>
    spec.agent && spec.autoAdopt?.servers && spec.machines.every(({ role }) => role !== 'server');
  const plan =
    plans.find((one) => one.spec.machines.some((machine) => isFirstServer(one, machine))) ??
    plans.find(adoptsFirst);
  if (!plan)
    throw new Error(
      'no PXE has a first server that runs the agent: one needs spec.agent, and either autoAdopt.servers or ' +
        'a machine with "role: server" that founds the cluster',
    );
  if (plan.spec.suspend) throw new Error(`PXE ${plan.name} is suspended, so it would install nothing`);
  const facts = factsOf(site, { plan });
  const obstacle = plan.spec.image?.layout === 'Plain' ? 'has the layout Plain' : facts && whyNoSlots(facts);
  if (obstacle) throw new Error(`PXE ${plan.name}: a stick needs the layout AB, and spec.image ${obstacle}`);
  return plan;
}

/** A server keeps the content of a path that it lacks, but refuses one that leads out of its own assetDirs. */
function refuseForeignPaths({ name, spec }: Plan): void {
  const [folder = ''] = configSchema.parse({}).assetDirs;
  for (const { field, source } of assetFields(spec))
    if ('path' in source && !resolve(folder, source.path).startsWith(`${folder}/`))
      throw new Error(
        `PXE ${name}: spec.${field}: ${source.path} is outside the servers' ${folder}: make the path relative`,
      );
}

/** Leaves a closed store in the config's stateDir, with every asset that its PXEs name. */
async function prepareState(
  config: Config,
  fill: (site: Site) => Promise<void>,
  stop: AbortSignal,
): Promise<Plan> {
  const db = openDatabase(config.stateDir);
  const closing = new AbortController();
  const signal = AbortSignal.any([stop, closing.signal]);
  const site = openSite(config, createStore(db, systemClock), NO_LOG, signal);
  const downloads = site.assets.run(signal, ignore);
  const said = new Set<string>();
  try {
    await fill(site);
    const plans = await planned(site, ({ field, percent }) => {
      const line = `preparing ${field}${percent ? ` (${percent}%)` : ''}`;
      if (!said.has(line)) warn(line);
      said.add(line);
    });
    plans.forEach(refuseForeignPaths);
    // Deletes the disk image's file, since the stick needs only its pieces.
    await collect(site.store, site.assets, []);
    return firstPlan(site, plans);
  } finally {
    closing.abort();
    await Promise.all([downloads, site.planner.settled()]);
    db.close();
  }
}

async function prepareFromHub(
  config: Config,
  name: string,
  options: MediaOptions,
  signal: AbortSignal,
): Promise<Plan> {
  return withHub(options, async (client) => {
    const identity = await newSite(client, name);
    const plan = await prepareState(config, (site) => pullSite(client, site, name), signal);
    const { server = client.server, ttl: ttlMs } = options;
    const { kubeconfig, expiresAt } = await issueStickCredential(client, identity, { server, ttlMs });
    writeFileSync(join(config.stateDir, HUB_KUBECONFIG), kubeconfig);
    warn(`site/${name} must reach the hub before ${expiresAt}.`);
    warnOfLoopback(server);
    return plan;
  });
}

/** Beside the output, since /tmp may be in memory, and so that a rename ends the work. */
function workFolderFor(output: string): string {
  if (statSync(output, { throwIfNoEntry: false })?.isFile() === false)
    throw new Error(`${output} is not a regular file: write an image, and copy that onto the stick`);
  try {
    return mkdtempSync(join(dirname(resolve(output)), '.pxelet-media-'));
  } catch (error) {
    throw new Error(`cannot write ${output}: ${reasonOf(error)}`);
  }
}

export async function makeMedia(own: Config, options: MediaOptions): Promise<void> {
  const { output, site, filename = [] } = options;
  // The work folder holds Secrets, so it must be removed after a Ctrl-C too.
  const signal = interruption(`stopped before ${output} was written`);
  const work = workFolderFor(output);
  try {
    await runTool('mformat', ['--version'], work, signal);
    const [tree, image] = [join(work, 'tree'), join(work, 'image')];
    const config = configSchema.parse({
      stateDir: join(tree, 'state'),
      assetDirs: options.assets?.map((folder) => resolve(folder)) ?? own.assetDirs,
      installerDir: own.installerDir,
      cluster: { namespace: own.cluster.namespace },
      hub: site && { site, kubeconfig: HUB_KUBECONFIG },
    });
    const plan = await (site
      ? prepareFromHub(config, site, options, signal)
      : prepareState(config, (opened) => applyFiles(opened, filename), signal));
    const bytes = await writeImage(image, tree, await layOutStick(tree, plan, config, signal), signal);
    renameSync(image, output);
    print(`${output}: ${size(bytes)}. Copy it onto a USB stick, and start one blank box from that.`);
  } finally {
    rmSync(work, { recursive: true, force: true, maxRetries: 3 });
  }
}
