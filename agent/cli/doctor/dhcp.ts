/** Looks for other DHCP and PXE servers. It sends only a DISCOVER, so it takes no lease. */
import type { Link } from '../../api/link.ts';
import { FIRMWARES } from '../../api/platform.ts';
import type { Ipv4 } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';
import { discover, isAgents, type Offer } from '../probe/dhcp.ts';
import { fault, type Finding, linksOf, orOk, skipped, type Subject, warning } from './check.ts';

/** Locally administered, so no real card has it. */
const MAC = '02:70:78:65:6c:74' as Mac;

export async function checkDhcp(subject: Subject): Promise<Finding[]> {
  const links = linksOf(subject).filter(({ network }) => network.dhcp !== 'none');
  // On a standby, the status is that of the active agent, which has another address.
  const active =
    subject.agent?.status.networks.flatMap(({ address }) => (address as Ipv4 | undefined) ?? []) ?? [];
  return (await Promise.all(links.map((link) => survey(link, active)))).flat();
}

async function survey(link: Link, active: Ipv4[]): Promise<Finding[]> {
  const { interface: name, dhcp } = link.network;
  if (link.relayed)
    return [
      skipped(
        `cannot look for other DHCP servers behind the relay of ${link.subnet.address}/${link.subnet.prefix}`,
        "check the relay's list of servers",
      ),
    ];

  // A PXE server may serve one kind of firmware only.
  const surveys = await Promise.all(
    FIRMWARES.map((firmware) =>
      discover(link, { mac: MAC, arch: 'amd64', firmware, stage: 'pxe' }, ({ heardAll }) => !heardAll),
    ),
  );
  if (surveys.some(({ heardAll }) => !heardAll))
    return [skipped(`cannot listen for other servers on UDP port 68 of ${name}`, 'run this as root')];
  const others = surveys
    .flatMap(({ offers }) => offers)
    .filter((offer) => ![link.address, ...active].some((address) => isAgents(offer, { ...link, address })));
  const serversThat = (does: (offer: Offer) => unknown): string =>
    [...new Set(others.filter(does).map(({ server }) => server))].join(' and ');
  const [leasing, booting] = [serversThat(({ address }) => address), serversThat(({ boots }) => boots)];

  const findings: Finding[] = [];
  if (booting)
    findings.push(
      fault(
        `another PXE server answers on ${name}: ${booting}`,
        'turn off its network boot (the boot file, or options 66 and 67), or machines may boot from it',
      ),
    );
  if (leasing && dhcp === 'server')
    findings.push(
      fault(
        `another DHCP server gives leases on ${name}: ${leasing}`,
        'turn it off, or set "dhcp: proxy" to work beside it',
      ),
    );
  if (!leasing && dhcp === 'proxy')
    findings.push(
      warning(
        `no DHCP server offered an address on ${name}, and in proxy mode the agent gives none`,
        'unless the router serves known MACs only, turn its DHCP on, or set "dhcp: server"',
      ),
    );
  return orOk(
    findings,
    leasing
      ? `${leasing} gives the leases on ${name}, and no other PXE server answers`
      : `no other DHCP or PXE server answers on ${name}`,
  );
}
