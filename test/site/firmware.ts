/** Simulates the network boot of each kind of firmware, and returns what it booted. */
import type { BootClient } from '../../agent/api/machine.ts';
import type { Mac } from '../../agent/lib/mac.ts';
import { dhcpBoot } from '../../agent/netboot/offers.ts';
import { tftpClient } from '../netboot/tftp/client.ts';
import type { TestSite } from './lone-agent.ts';
import { fetchUnchecked } from '../lab/tls.ts';

export const FIRMWARE = {
  'BIOS PXE': { firmware: 'bios', stage: 'pxe' },
  'an iPXE ROM': { firmware: 'bios', stage: 'ipxe' },
  'UEFI PXE': { firmware: 'uefi', stage: 'pxe' },
  'UEFI HTTP boot': { firmware: 'uefi', stage: 'http' },
} as const;

export type Firmware = (typeof FIRMWARE)[keyof typeof FIRMWARE];

export function offer(site: TestSite, mac: string, client: Partial<BootClient> = {}) {
  const whole = {
    mac: mac as Mac,
    arch: 'amd64',
    firmware: 'bios',
    stage: 'ipxe',
    probe: false,
    ...client,
  } as const;
  const answer = dhcpBoot(site.site()).answer(whole, site.links.current()[0]);
  if (!whole.probe) answer.record();
  return answer.file;
}

/** Fetches a URL by HTTP, or a file name by TFTP. Returns `undefined` unless the whole file arrives. */
export async function download(site: TestSite, where: string): Promise<string | undefined> {
  if (where.startsWith('http://')) {
    return fetch(where)
      .then((response) => (response.ok ? response.text() : undefined))
      .catch(() => undefined);
  }
  const { bytes, error } = await (await tftpClient(site.port)).fetch(where);
  return error ? undefined : bytes.toString();
}

/** Boots as far as the loader's script, which names the image's files if there is one to boot. */
export async function loadScript(site: TestSite, mac: string, firmware: Firmware = FIRMWARE['an iPXE ROM']) {
  const file = offer(site, mac, firmware);
  let text = file && (await download(site, file));
  if (text === 'ipxe') text = await download(site, offer(site, mac, { ...firmware, stage: 'ipxe' })!);
  if (text === 'shim') {
    await download(site, file!.replace('shimx64', 'grubx64'));
    const redirect = await download(site, '/debian-installer/amd64/grub/grub.cfg');
    text = await download(site, /configfile (\S+)/.exec(redirect!)![1].replace('$net_default_mac', mac));
  }
  const done = /done=([^\s']+)/.exec(text ?? '')?.[1];
  return {
    text,
    files: text?.match(/[^\s=]+\/boot\/[^\s;]+/g) ?? [],
    done: done!,
    base: done?.replace(/done$/, ''),
  };
}

/** `booted` is the kernel's content, or `disk`. */
export async function powerOn(site: TestSite, mac: string, firmware?: Firmware) {
  const script = await loadScript(site, mac, firmware);
  const contents = [];
  for (const file of script.files) contents.push(await download(site, file));
  return { ...script, booted: contents.length && contents.every(Boolean) ? contents[0]! : 'disk' };
}

export const booted = async (site: TestSite, mac: string) => (await powerOn(site, mac)).booted;

/** Whether a network boot leads to pxelet's own installer. */
export const bootsInstaller = async (site: TestSite, mac: string) =>
  /pxelet\.url=/.test((await loadScript(site, mac)).text ?? '');

export async function post(url: string, body = '') {
  return (await fetchUnchecked(url, { method: 'POST', body })).status;
}

export async function install(site: TestSite, mac: string) {
  const { booted, done } = await powerOn(site, mac);
  if (booted === 'disk') throw new Error(`${mac} got no installer`);
  await post(done);
}
