/** What the PXEs ask for, against what this site can give. */
import type { Link } from '../../api/link.ts';
import { ARCHES, firmwaresOf } from '../../api/platform.ts';
import { inSubnet } from '../../lib/ipv4.ts';
import { listed } from '../../lib/words.ts';
import { isHostAddress } from '../../netboot/dhcp/range.ts';
import { findInstaller, GET_INSTALLER } from '../../assets/installer.ts';
import { findSystemIpxe, getIpxe } from '../../assets/system-ipxe.ts';
import { archOf } from '../../api/plan.ts';
import {
  concernsIn,
  fault,
  type Finding,
  linksOf,
  orOk,
  skipped,
  type Subject,
  validPxesOf,
  warning,
} from './check.ts';

export function checkPxes(subject: Subject): Finding[] {
  if (!subject.agent)
    return [skipped('only a running agent knows the state of its PXEs and machines', 'start the agent')];
  return orOk(concernsIn(subject, 'pxes'), 'every PXE is ready');
}

export function checkMachines(subject: Subject): Finding[] {
  return subject.agent ? orOk(concernsIn(subject, 'machines'), 'no machine has a problem') : [];
}

/** A file that is sure not to boot keeps its PXE from being ready, which `checkPxes` reports. */
export async function checkKernels({ agent }: Subject): Promise<Finding[]> {
  if (!agent) return [];
  const findings = (await agent.doubts()).map(({ pxe, message }) =>
    warning(`PXE ${pxe}: ${message}`, 'check that it is the right file'),
  );
  return orOk(findings, 'every kernel file looks like a Linux kernel');
}

export async function checkReservations(subject: Subject): Promise<Finding[]> {
  const links = linksOf(subject);
  const machines = (await validPxesOf(subject)).flatMap(({ spec }) => spec.machines);
  const homes = machines.flatMap(({ name, address, installed }) =>
    address ? { name, address, installed, link: links.find(({ subnet }) => inSubnet(address, subnet)) } : [],
  );
  const where = (
    test: (home: (typeof homes)[number]) => unknown,
    finding: (who: string) => Finding,
  ): Finding[] => {
    const found = homes.filter(test).map(({ name, address }) => `${name} (${address})`);
    return found.length > 0 ? [finding(listed(found))] : [];
  };
  const leases = (link: Link | undefined): link is Link => link?.network.dhcp === 'server';
  const findings = [
    ...where(
      ({ link }) => link && !leases(link),
      (who) =>
        warning(
          `another server gives the leases, so the agent cannot enforce the address of ${who}`,
          'make the same reservations on that server, or set "dhcp: server"',
        ),
    ),
    ...where(
      ({ link }) => !link,
      (who) =>
        warning(
          `no network that is served holds the address of ${who}`,
          'correct the address, or add its network to the config',
        ),
    ),
    ...where(
      // An installed machine may well be the agent's own box.
      ({ link, address, installed }) => leases(link) && !installed && !isHostAddress(address, link),
      (who) =>
        fault(
          `the address of ${who} is the agent's, the router's or the subnet's own`,
          'choose another address',
        ),
    ),
  ];
  return orOk(
    findings,
    homes.length > 0 ? 'every reserved address can be leased' : 'no machine reserves an address',
  );
}

export async function checkLoaders(subject: Subject): Promise<Finding[]> {
  const findings: Finding[] = [];
  const { networks, installerDir } = subject.config;
  if (
    networks.some(({ unknown }) => unknown === 'inspect') &&
    !ARCHES.some((arch) => findInstaller(arch, installerDir))
  )
    findings.push(fault('there is no installer to inspect unknown boxes with', GET_INSTALLER));
  for (const { name, spec } of await validPxesOf(subject)) {
    const { boot, image } = spec;
    const arch = archOf(spec);
    if (image && !findInstaller(arch, installerDir))
      findings.push(fault(`PXE ${name} has no installer for ${arch}`, GET_INSTALLER));
    for (const firmware of firmwaresOf(arch)) {
      if (
        boot?.ipxe[firmware] ||
        ((image ?? boot?.grub) && firmware === 'uefi') ||
        (await findSystemIpxe(arch, firmware, installerDir))
      )
        continue;
      // Many sites have no BIOS machine at all.
      findings.push(
        (firmware === 'uefi' ? fault : warning)(
          `PXE ${name} has no loader for ${arch} ${firmware.toUpperCase()} machines`,
          `${getIpxe(arch)}${image ? '' : `, or set spec.boot.ipxe.${firmware}${firmware === 'uefi' ? ' or spec.boot.grub' : ''}`}`,
        ),
      );
    }
  }
  return orOk(findings, 'every PXE has its loaders');
}
