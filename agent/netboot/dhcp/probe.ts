import type { BootClient } from '../../api/machine.ts';
import { IPXE_FEATURE, PROBE_MARK } from './client.ts';
import { type Message, newMessage } from './codec.ts';
import { encodeOptions, OPTION, type Options } from './options.ts';

export type ProbedClient = Pick<BootClient, 'mac' | 'firmware' | 'stage'> & { arch: 'amd64' | 'arm64' };

const UEFI_TYPES = { amd64: { pxe: 7, http: 16 }, arm64: { pxe: 11, http: 19 } };

/** The DISCOVER that such a client sends, marked so that the agent answers it and keeps no trace. */
export function probeDiscover({ mac, arch, firmware, stage }: ProbedClient, xid: number): Message {
  const http = stage === 'http';
  const type = firmware === 'bios' ? 0 : UEFI_TYPES[arch][http ? 'http' : 'pxe'];
  const vendor = `${http ? 'HTTP' : 'PXE'}Client:Arch:${String(type).padStart(5, '0')}:UNDI:002001`;
  const wanted = [OPTION.netmask, OPTION.router, OPTION.vendorSpecific, OPTION.vendorClass, OPTION.bootFile];
  const options: Options = new Map([
    [OPTION.parameterList, Buffer.from(wanted)],
    [OPTION.architecture, Buffer.of(0, type)],
    [OPTION.networkInterface, Buffer.of(1, 2, 1)],
    [OPTION.vendorClass, Buffer.from(vendor)],
    [OPTION.probe, Buffer.from(PROBE_MARK)],
  ]);
  if (stage === 'ipxe') {
    options.set(OPTION.userClass, Buffer.from('iPXE'));
    options.set(OPTION.ipxe, encodeOptions(Object.values(IPXE_FEATURE).map((code) => [code, Buffer.of(1)])));
  }
  return newMessage({ type: 'discover', xid, mac, broadcast: true, options });
}
