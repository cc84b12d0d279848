/** Walks one machine's boot over the wire, from the first DHCP packet to the start of its image. */
import { once } from 'node:events';
import { type IncomingMessage, request, type RequestOptions } from 'node:http';
import { posix } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { createClient } from 'tftp';
import type { Link } from '../../api/link.ts';
import { messageOf } from '../../lib/errors.ts';
import type { ProbedClient } from '../../netboot/dhcp/client.ts';
import type { Forecast } from '../../netboot/offers.ts';
import { GRUB_CONFIG, hideTokens, IPXE_SCRIPT, loaderPath, probePath } from '../../site/plan/render/paths.ts';
import { askProxy, discover, isAgents, type Offer, type Survey } from './dhcp.ts';

export interface ProbeStep {
  protocol: 'dhcp' | 'tftp' | 'http';
  result: 'ok' | 'warning';
  message: string;
  bytes?: number;
}

export interface Outcome {
  /** `nothing`: the boot breaks off, or never begins. */
  boots: 'image' | 'disk' | 'nothing';
  reason?: string;
}

export interface Probe {
  link: Link;
  httpPort: number;
  client: ProbedClient;
  /** What the agent intends to offer, and why. The packets do not show that. */
  forecast(client: ProbedClient): Promise<Forecast>;
  onStep(step: ProbeStep): void;
}

export async function walkBoot(probe: Probe): Promise<Outcome> {
  try {
    return await walk(probe);
  } catch (error) {
    return { boots: 'nothing', reason: hideTokens(messageOf(error)) };
  }
}

async function walk(probe: Probe): Promise<Outcome> {
  const { link, client } = probe;
  const { file, reason, toDisk } = await probe.forecast(client);
  const first = await bootFile(probe, client, file);
  if (!first) return { boots: toDisk ? 'disk' : 'nothing', reason };

  const files = imageFilesOf((await fetched(probe, await scriptAfter(probe, first))).toString());
  if (files.length === 0) return { boots: 'disk', reason };
  for (const name of files) {
    const place = placeOf(name, link.address);
    const bytes = await naming(place, fetchSize(place));
    probe.onStep({ protocol: place.protocol, result: 'ok', message: `found ${shown(place)}`, bytes });
  }
  return { boots: 'image' };
}

/** Fetches the loaders, and gives the place of the script that the last of them asks for. */
async function scriptAfter(probe: Probe, first: Place): Promise<Place> {
  const name = posix.basename(first.path);
  if (name === IPXE_SCRIPT) return first;
  await fetched(probe, first);
  if (name.startsWith('shim')) {
    const beside = (file: string): Place => ({ ...first, path: posix.join(first.path, '..', file) });
    await fetched(probe, beside(name.replace('shim', 'grub')));
    return beside(GRUB_CONFIG);
  }
  const ipxe = { ...probe.client, stage: 'ipxe' } as const;
  const { file, reason } = await probe.forecast(ipxe);
  const next = await bootFile(probe, ipxe, file);
  if (!next) throw new Error(reason);
  return scriptAfter(probe, next);
}

/** Undefined if the agent offers no file on purpose. */
async function bootFile(
  probe: Probe,
  client: ProbedClient,
  expected: string | undefined,
): Promise<Place | undefined> {
  const { link, httpPort } = probe;
  const { dhcp, interface: name } = link.network;
  const say = (message: string): void => probe.onStep({ protocol: 'dhcp', result: 'ok', message });
  if (dhcp === 'none') {
    if (!expected) return undefined;
    say(`${name} has "dhcp: none": your own server must name ${loaderPath(client.mac, expected, false)}`);
    const byHttp = expected === IPXE_SCRIPT || client.stage === 'http';
    const path = loaderPath(client.mac, expected, true);
    return placeOf(byHttp ? `http://${link.address}:${httpPort}/${path}` : path, link.address);
  }

  const isOurs = (offer: Offer): boolean => isAgents(offer, link);
  // The other servers were heard when the firmware asked.
  const isFirst = client === probe.client;
  const survey = await discover(link, client, ({ offers, heardAll }) => {
    const leased = offers.some(({ address }) => address) || !heardAll || !isFirst;
    return leased && (offers.some(isOurs) || !expected);
  });
  const ours = survey.offers.find(isOurs);
  if (isFirst) reportOthers(probe, survey, ours);
  if (ours) say(`${client.stage === 'ipxe' ? 'iPXE' : 'the firmware'} is offered ${termsOf(ours)}`);
  if (!ours?.file && !expected) return undefined;
  if (!ours?.file) {
    const address =
      dhcp === 'server'
        ? 'it may have no address to give (set a range, or an address for the machine), or '
        : '';
    throw new Error(
      `the agent made no offer on ${name}: ${address}a firewall may drop UDP port 67; see "pxelet doctor"`,
    );
  }
  if (dhcp === 'proxy' && client.firmware === 'uefi' && client.stage === 'pxe') {
    const confirmed = await askProxy(link, client);
    if (!confirmed?.file) throw new Error('the agent did not answer on UDP port 4011: check the firewall');
    say(`port 4011 confirms ${termsOf(confirmed)}`);
  }
  return placeOf(ours.file, link.address);
}

function reportOthers(probe: Probe, { offers, heardAll }: Survey, ours: Offer | undefined): void {
  const proxy = probe.link.network.dhcp === 'proxy';
  const warn = (message: string): void => probe.onStep({ protocol: 'dhcp', result: 'warning', message });
  for (const offer of offers.filter((other) => other !== ours)) {
    if (proxy && !offer.boots)
      probe.onStep({ protocol: 'dhcp', result: 'ok', message: `the firmware is offered ${termsOf(offer)}` });
    else warn(`another server offers ${termsOf(offer)}, and the machine may take that`);
  }
  if (!proxy || offers.some(({ address }) => address)) return;
  if (heardAll)
    throw new Error(
      'no DHCP server offered it an address, and in proxy mode the agent gives none: check the router, or set "dhcp: server"',
    );
  warn("the network's DHCP server cannot be tested from here, so the machine may get no address");
}

function termsOf({ server, address, file }: Offer): string {
  const terms = [address && `the address ${address}`, file && posix.basename(file)].filter(Boolean);
  return `${terms.join(' and ') || 'a network boot'} by ${server}`;
}

async function fetched(probe: Probe, place: Place): Promise<Buffer> {
  const content = await naming(place, fetchWhole(place));
  probe.onStep({
    protocol: place.protocol,
    result: 'ok',
    message: `fetched ${shown(place)}`,
    bytes: content.length,
  });
  return content;
}

/** As the machine itself would ask for it. */
const shown = (place: Place): string =>
  hideTokens(urlOf({ ...place, path: place.path.replace(new RegExp(`^${probePath('')}`), '') }));

function naming<T>(place: Place, fetching: Promise<T>): Promise<T> {
  return fetching.catch((error: unknown) => {
    throw new Error(
      `cannot fetch ${shown(place)} (${messageOf(error)}): check the firewall and the agent's log`,
    );
  });
}

export interface Place {
  protocol: 'tftp' | 'http';
  /** For HTTP, with its port. */
  host: string;
  path: string;
}

const TIMEOUT_MS = 10_000;
const SAMPLE_BYTES = 4096;

/** A boot file is a URL, or a name on the TFTP server. */
export function placeOf(file: string, tftpHost: string): Place {
  const [, host, path] = /^http:\/\/([^/]+)\/(.*)$/.exec(file) ?? [];
  return host && path
    ? { protocol: 'http', host, path }
    : { protocol: 'tftp', host: tftpHost, path: file.replace(/^\//, '') };
}

const urlOf = ({ protocol, host, path }: Place): string => `${protocol}://${host}/${path}`;

export async function fetchWhole(place: Place): Promise<Buffer> {
  if (place.protocol === 'http') return buffer(await askHttp(place, {}, 200));
  // This stream says `close` before its data has been read, which Node's consumers take for a fault.
  const chunks: Buffer[] = [];
  await once(
    openTftp(place).on('data', (chunk: Buffer) => chunks.push(chunk)),
    'end',
  );
  return Buffer.concat(chunks);
}

/** The size of a kernel or an initrd. It never asks for the last byte, which would be a delivery. */
export async function fetchSize(image: Place): Promise<number> {
  const place = { ...image, path: probePath(image.path) };
  if (place.protocol === 'tftp') {
    const stream = openTftp(place);
    const [{ size }] = (await once(stream, 'stats')) as [{ size: number }];
    stream.on('error', () => undefined).abort();
    return size;
  }
  const size = Number((await askHttp(place, { method: 'HEAD' }, 200)).resume().headers['content-length']);
  const last = Math.min(SAMPLE_BYTES, size - 1) - 1;
  if (last >= 0) await buffer(await askHttp(place, { headers: { range: `bytes=0-${last}` } }, 206));
  return size;
}

/** The package's client loses blocks with any larger window. */
function openTftp({ host, path }: Place): ReturnType<ReturnType<typeof createClient>['createGetStream']> {
  return createClient({ host, windowSize: 1, timeout: TIMEOUT_MS / 4 }).createGetStream(path);
}

async function askHttp(place: Place, options: RequestOptions, wanted: number): Promise<IncomingMessage> {
  const outgoing = request(urlOf(place), { ...options, agent: false, timeout: TIMEOUT_MS });
  outgoing.on('timeout', () => outgoing.destroy(new Error('timed out'))).on('error', () => undefined);
  const [response] = (await once(outgoing.end(), 'response')) as [IncomingMessage];
  if (response.statusCode === wanted) return response;
  response.destroy();
  throw new Error(`HTTP ${response.statusCode}`);
}

/**
 * The kernel and the initrds that one of our scripts loads: URLs under iPXE, and TFTP names under GRUB.
 * None if it goes to the disk. The kernel's arguments are left out, since they may quote a Secret.
 */
export function imageFilesOf(script: string): string[] {
  const kernel = /^(?:kernel|if linux) ([^\s;]+)/m.exec(script)?.[1];
  const initrds = [...script.matchAll(/^(?:initrd| *if initrd) (.+?)(?: \|\||;)/gm)];
  return kernel ? [kernel, ...initrds.flatMap(([, names = '']) => names.split(' '))] : [];
}
