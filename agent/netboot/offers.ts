import type { BootClient } from '../api/machine.ts';
import { noInstaller } from '../assets/installer.ts';
import { getIpxe } from '../assets/system-ipxe.ts';
import { isToInspect } from '../site/operations/answers.ts';
import type { ActiveMachine } from '../site/boxes/machine-index.ts';
import { IPXE_SCRIPT, loaderPath } from '../site/plan/render/paths.ts';
import { archOf } from '../api/plan.ts';
import type { BootSite, DhcpBoot, DhcpSighting } from './contract.ts';
import { installerLoader } from './installer.ts';
import { nextFile } from './methods/methods.ts';

function fileFor(
  site: BootSite,
  active: ActiveMachine,
  client: BootClient,
): string | { kind: 'refused' | 'disk'; why: string } {
  const arch = archOf(active.plan.spec);
  if (client.board) {
    const why =
      client.board === 'U-Boot'
        ? `gets no image while it asks as U-Boot: it must ask as a UEFI PXE client to boot PXE ${active.plan.name}`
        : `gets no image: it is a ${client.board} with its own bootloader, and needs UEFI firmware to boot PXE ${active.plan.name}`;
    return { kind: 'refused', why };
  }
  if (client.arch !== arch) {
    const actual = client.arch === 'other' ? 'of an architecture that pxelet does not boot' : client.arch;
    return {
      kind: 'refused',
      why: `gets no image: it is ${actual}, and PXE ${active.plan.name} is for ${arch}`,
    };
  }
  const decision = site.machines.decide(active);
  if (decision.boot === 'disk' && active.machine.localBoot === 'no-offer') {
    return { kind: 'disk', why: `gets no offer, so that it boots from its disk: ${decision.reason}` };
  }
  const { spec, assets } = active.plan;
  if (spec.image && !site.assets.installer(arch))
    return { kind: 'refused', why: `gets no loader: ${noInstaller(arch)}` };
  const why = `gets no loader: ${getIpxe(arch)}${spec.image ? '' : `, or set spec.boot.ipxe.${client.firmware}`}`;
  const file = spec.image ? installerLoader(site, client) : nextFile(client, { arch, assets }, site.assets);
  return file ?? { kind: 'refused', why };
}

export interface Forecast {
  /** The name of the file that the client would be offered. */
  file?: string;
  /** Why it would get none, or would be sent to its disk. */
  reason?: string;
  toDisk?: boolean;
}

/** What a client would be told now. Nothing is recorded. */
export function forecast(site: BootSite, client: BootClient): Forecast {
  const active = site.machines.index().byMac.get(client.mac);
  if (!active) return { reason: 'it is in no PXE that is served: "pxelet adopt" adds it' };
  const file = fileFor(site, active, client);
  if (typeof file !== 'string') return { reason: `it ${file.why}`, toDisk: file.kind === 'disk' };
  const decision = site.machines.decide(active);
  return decision.boot === 'disk' ? { file, reason: decision.reason, toDisk: true } : { file };
}

/** Answers DHCP and port 4011. */
export function dhcpBoot(site: BootSite): DhcpBoot {
  const { machines } = site;
  const { timeline, stalls } = machines;

  function addToTimeline(name: string, sighting: DhcpSighting): void {
    switch (sighting.kind) {
      case 'offered':
        return timeline.add(name, 'offered', `was offered ${sighting.file.split('/').at(-1)}`);
      case 'leased':
        return timeline.add(name, 'leased', `leased ${sighting.address}`);
      case 'leased-elsewhere':
        stalls.amendOffer(name, { leasedBy: sighting.server });
        return timeline.add(name, 'leased', `asked ${sighting.server} for ${sighting.address}`);
      case 'no-address':
        stalls.amendOffer(name, { noAddress: sighting.reason });
        return timeline.add(name, 'refused', `got no address: ${sighting.reason}`);
      case 'declined':
        return timeline.add(name, 'refused', `declined ${sighting.address}: another host uses that address`);
    }
  }

  return {
    answer(client, link) {
      const active = machines.index().byMac.get(client.mac);
      const offered = (file: string): string => {
        const path = loaderPath(client.mac, file, client.probe);
        const byHttp = file === IPXE_SCRIPT || client.stage === 'http';
        return byHttp ? `http://${site.networks.factsOf(link).host}/${path}` : path;
      };
      if (!active) {
        const loader = !client.probe && isToInspect(site, client.mac, link) && installerLoader(site, client);
        return {
          file: loader ? offered(loader) : undefined,
          record: () => machines.discovery.saw(client, link.network.interface),
        };
      }
      const { name } = active.machine;
      const file = fileFor(site, active, client);
      if (typeof file !== 'string') {
        return {
          record() {
            machines.sawBox(client.mac, client.uuid);
            timeline.add(name, file.kind, file.why);
            if (file.kind === 'refused') stalls.refuse(name, file.why);
          },
        };
      }
      return {
        file: offered(file),
        record() {
          machines.sawBox(client.mac, client.uuid);
          // Firmware that asks again after it fetched its loader has not run it.
          const loaderFailed = client.stage !== 'ipxe' && stalls.awaited(name) === 'loader';
          if (!loaderFailed) stalls.expect(name, { after: 'offer', proxy: link.network.dhcp === 'proxy' });
        },
      };
    },
    machine: (mac) => machines.index().byMac.get(mac)?.machine,
    isReserved: (address) => machines.index().reserved.has(address),
    saw(mac, sighting) {
      const name = machines.index().byMac.get(mac)?.machine.name;
      // An installed machine renews its lease for years. That is no part of a boot.
      if (name && (sighting.kind !== 'leased' || timeline.last(name)?.kind !== 'leased'))
        addToTimeline(name, sighting);
    },
  };
}
